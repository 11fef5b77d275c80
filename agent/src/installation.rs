//! Which of this machine's Salt installations is the agent's, and which unit runs its minion.

use std::path::{Path, PathBuf};
use std::{env, fs};

use saltward_salt::{Build, BuildPaths};

/// Where systemd looks for a unit. The first that it finds counts.
const UNIT_FOLDERS: [&str; 3] = ["etc/systemd/system", "usr/lib/systemd/system", "lib/systemd/system"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installation {
    pub build: BuildPaths,
    pub config_dir: PathBuf,
    /// `None` if the usual unit runs another minion, and the settings name none.
    pub unit: Option<String>,
    /// Whether the unit is known to start Salt with `config_dir`. A wrapper script could give it any.
    pub is_certain: bool,
}

impl Installation {
    /// `root` is `/`, except in tests.
    pub fn find(root: &Path, named_dir: Option<&Path>, named_unit: Option<&str>) -> Self {
        let build = named_dir.and_then(Build::named_by).unwrap_or_else(|| build_in_use(root));
        let name = named_unit.unwrap_or(build.minion());
        let unit = format!("{}.service", name.trim_end_matches(".service"));
        let service = Service::read(root, &unit);
        let program = service.program.clone().or_else(|| on_path(build.minion()));
        let build = match program {
            Some(program) => {
                BuildPaths::of_program(build, &root.join(program.strip_prefix("/").unwrap_or(&program)))
            }
            None => build.into(),
        };
        let units_dir =
            service.is_plain.then(|| service.config_dir.unwrap_or_else(|| build.config_dir.clone()));
        let config_dir = named_dir.or(units_dir.as_deref()).unwrap_or(&build.config_dir).to_owned();
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let is_its_unit = named_unit.is_some()
            || units_dir.as_deref().is_none_or(|folder| real(folder) == real(&config_dir));
        let is_certain = named_dir.is_some() || units_dir.is_some();
        Self { build, config_dir, unit: is_its_unit.then_some(unit), is_certain }
    }
}

/// Uyuni's move to its bundle leaves the old minion installed, and disables it.
fn build_in_use(root: &Path) -> Build {
    let exists = |path: String| root.join(path).symlink_metadata().is_ok();
    let is_enabled = |build: Build| {
        exists(format!("etc/systemd/system/multi-user.target.wants/{}.service", build.minion()))
    };
    let has_usual = UNIT_FOLDERS.iter().any(|folder| exists(format!("{folder}/salt-minion.service")))
        || exists("usr/bin/salt-minion".into());
    let has_bundle = exists(format!(".{}", Build::Bundle.config_dir().display()));
    if has_bundle && !is_enabled(Build::Usual) && (is_enabled(Build::Bundle) || !has_usual) {
        Build::Bundle
    } else {
        Build::Usual
    }
}

fn on_path(name: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders)
        .chain(["/usr/bin".into()])
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// What a unit shows of how it starts Salt. One that does not exist yet is taken to be the usual one.
struct Service {
    program: Option<PathBuf>,
    /// The folder that its command line names.
    config_dir: Option<PathBuf>,
    /// Whether nothing else could give Salt a config folder.
    is_plain: bool,
}

impl Service {
    fn read(root: &Path, unit: &str) -> Self {
        let read = |path: PathBuf| fs::read_to_string(path).ok();
        let drop_ins =
            fs::read_dir(root.join(format!("{}/{unit}.d", UNIT_FOLDERS[0]))).into_iter().flatten().flatten();
        let mut drop_ins: Vec<_> = drop_ins
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some("conf".as_ref()))
            .collect();
        drop_ins.sort();
        let main = UNIT_FOLDERS.iter().find_map(|folder| read(root.join(folder).join(unit)));
        let text =
            main.into_iter().chain(drop_ins.into_iter().filter_map(read)).collect::<Vec<_>>().join("\n");
        let text = text.replace("\\\n", " ");
        let values = |name: &'static str| {
            text.lines().filter_map(move |line| line.trim().strip_prefix(name)?.trim().strip_prefix('='))
        };

        let files = values("EnvironmentFile")
            .filter_map(|path| read(root.join(path.trim().trim_start_matches(['-', '/']))));
        let mut environment = values("Environment").map(str::to_owned).chain(files);
        let sets_folder =
            environment.any(|text| text.contains("SALT_CONFIG_DIR") || text.contains("SALT_MINION_CONFIG"));
        let Some(command) = values("ExecStart").next_back() else {
            return Self { program: None, config_dir: None, is_plain: !sets_folder };
        };
        let words: Vec<_> = command.split_whitespace().collect();
        let runs_salt = words.first().is_some_and(|program| program.ends_with("salt-minion"));
        let mut paths =
            words.iter().map(|word| word.trim_start_matches(['-', '"'])).filter(|word| word.starts_with('/'));
        // After an interpreter, the launcher is the better hint.
        let program = paths.clone().find(|path| path.ends_with("salt-minion")).or(paths.next());
        Self {
            program: program.map(PathBuf::from),
            config_dir: config_dir_in(&words),
            is_plain: runs_salt && !sets_folder && !command.contains(['$', '%', '"', '\'']),
        }
    }
}

/// The folder that a command line of Salt's names.
pub fn config_dir_in(words: &[&str]) -> Option<PathBuf> {
    option_in(words, "--config-dir").or(option_in(words, "-c")).map(PathBuf::from)
}

pub fn option_in<'a>(words: &[&'a str], name: &str) -> Option<&'a str> {
    let at = words.iter().rposition(|word| word.starts_with(name))?;
    match words[at][name.len()..].trim_start_matches('=') {
        "" => words.get(at + 1).copied(),
        joined => Some(joined),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: (&str, &str) =
        ("lib/systemd/system/salt-minion.service", "[Service]\nExecStart=/usr/bin/salt-minion");
    const BUNDLE: (&str, &str) = ("etc/venv-salt-minion/minion", "");
    const OVERRIDE: &str = "etc/systemd/system/salt-minion.service.d/site.conf";

    fn find(files: &[(&str, &str)], named_dir: Option<&str>) -> (String, Option<String>, bool) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), text).unwrap();
        }
        let found = Installation::find(root.path(), named_dir.map(Path::new), None);
        (found.config_dir.display().to_string(), found.unit, found.is_certain)
    }

    #[test]
    fn the_bundle_is_chosen_only_where_it_is_the_minion_in_use() {
        let enabled = "etc/systemd/system/multi-user.target.wants/venv-salt-minion.service";
        let bundle = ("/etc/venv-salt-minion".into(), Some("venv-salt-minion.service".into()), true);
        let usual = ("/etc/salt".into(), Some("salt-minion.service".into()), true);
        assert_eq!(find(&[BUNDLE], None), bundle);
        assert_eq!(find(&[BUNDLE, USUAL, (enabled, "")], None), bundle);
        assert_eq!(find(&[BUNDLE, USUAL], None), usual);
        assert_eq!(find(&[], None), usual);
    }

    #[test]
    fn a_unit_that_names_a_folder_is_followed() {
        for option in ["-c /opt/a", "-c/opt/a", "--config-dir=/opt/a", "\\\n  --config-dir /opt/a"] {
            let text = format!("[Service]\nExecStart=\nExecStart=/usr/bin/salt-minion {option}");
            assert_eq!(find(&[USUAL, (OVERRIDE, &text)], None).0, "/opt/a");
        }
    }

    #[test]
    fn a_wrapper_or_an_environment_makes_the_folder_uncertain() {
        for line in ["ExecStart=/opt/start.sh", "Environment=SALT_CONFIG_DIR=/opt/a"] {
            assert!(!find(&[USUAL, (OVERRIDE, line)], None).2);
        }
    }

    #[test]
    fn the_config_folder_is_the_one_that_the_units_salt_was_built_for() {
        let files = [
            (USUAL.0, "[Service]\nExecStart=/opt/s/bin/salt-minion"),
            ("opt/s/bin/salt-minion", ""),
            ("opt/s/lib/python3.11/site-packages/salt/syspaths.py", ""),
            ("opt/s/lib/python3.11/site-packages/salt/_syspaths.py", "ROOT_DIR = '/opt/s'"),
        ];
        assert_eq!(find(&files, None), ("/opt/s/etc/salt".into(), Some("salt-minion.service".into()), true));
    }

    #[test]
    fn a_second_minion_does_not_get_the_first_ones_unit() {
        assert_eq!(find(&[USUAL], Some("/etc/salt2")).1, None);
    }
}
