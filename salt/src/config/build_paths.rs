//! The default folders that are fixed when Salt is built, read from the installed Salt's `_syspaths.py`.
//!
//! The file is read and not run: Python takes a second to start, and the agent asks at every heartbeat.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use saltward_base::{Result, text};

use super::Build;
use super::options::{Options, unusable};

/// Salt's launchers are a few lines long. The interpreter or the program that they run is named near the start.
const MAX_LAUNCHER_BYTES: u64 = 4096;

/// `LIB_STATE_DIR` in the packages that Debian and Ubuntu built.
const DEBIAN_STATE_DIR: &str = "/var/lib/salt";

/// Named as in `salt/syspaths.py`.
const VARIABLES: [&str; 5] = ["ROOT_DIR", "CONFIG_DIR", "CACHE_DIR", "SOCK_DIR", "LIB_STATE_DIR"];

type Variables = HashMap<&'static str, PathBuf>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildPaths {
    pub build: Build,
    pub root_dir: PathBuf,
    pub config_dir: PathBuf,
    pub cache_dir: PathBuf,
    pub sock_dir: PathBuf,
    /// Holds `pki`.
    pub lib_state_dir: PathBuf,
    pub source: PathSource,
}

/// How far [`BuildPaths`] can be trusted. Unless they were read, they are those of the usual packages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathSource {
    /// From the Salt that this program runs.
    Read(PathBuf),
    /// Salt is not installed, or a wrapper hides where it is.
    NotFound,
    /// Salt was found, and this is why its paths are not known.
    Unclear(String),
}

impl From<Build> for BuildPaths {
    fn from(build: Build) -> Self {
        Self::with(build, &Variables::new(), PathSource::NotFound)
    }
}

impl BuildPaths {
    /// The paths of the Salt that `program` runs, such as `/usr/bin/salt-minion` or `/usr/bin/salt-master`.
    pub fn of_program(build: Build, program: &Path) -> Self {
        let read: Result<Vec<_>, _> =
            packages_of(program).iter().map(|package| variables_of(package)).collect();
        let unclear = |cause| Self::with(build, &Variables::new(), PathSource::Unclear(cause));
        match read.as_deref() {
            Ok([]) => build.into(),
            Ok([first, others @ ..]) if others.iter().all(|other| other == first) => {
                Self::with(build, first, PathSource::Read(program.to_owned()))
            }
            Ok(_) => {
                unclear(format!("{} could run several Salts, built for other folders", program.display()))
            }
            Err(cause) => unclear(cause.clone()),
        }
    }

    /// Fills in what is not set, as `salt/syspaths.py` does.
    fn with(build: Build, variables: &Variables, source: PathSource) -> Self {
        let get = |name| variables.get(name).cloned();
        let root_dir = get("ROOT_DIR").unwrap_or_else(|| "/".into());
        let usual_config_dir = build.config_dir();
        let name = usual_config_dir.file_name().unwrap_or_default();
        let config_dir = get("CONFIG_DIR").unwrap_or_else(|| root_dir.join("etc").join(name));
        Self {
            build,
            cache_dir: get("CACHE_DIR").unwrap_or_else(|| root_dir.join("var/cache").join(name)),
            sock_dir: get("SOCK_DIR").unwrap_or_else(|| root_dir.join("var/run").join(name)),
            lib_state_dir: get("LIB_STATE_DIR").unwrap_or_else(|| config_dir.clone()),
            root_dir,
            config_dir,
            source,
        }
    }

    /// The `root_dir` that Salt uses with these options.
    fn root_dir_with(&self, options: &Options) -> Result<PathBuf> {
        if options.path("root_dir")?.is_some() { options.root_dir() } else { Ok(self.root_dir.clone()) }
    }

    /// Salt's `prepend_root_dir`: `root_dir` takes the place of `ROOT_DIR`, and a path outside both stays.
    pub(super) fn under_root(&self, options: &Options, path: &Path) -> Result<PathBuf> {
        if self.root_dir == Path::new("/") {
            return options.under_root(path);
        }
        let root = self.root_dir_with(options)?;
        let below = match (path.strip_prefix(&self.root_dir), path.strip_prefix(&root)) {
            (_, Ok(below)) if root.starts_with(&self.root_dir) => below,
            (Ok(below), _) | (_, Ok(below)) => below,
            _ => path,
        };
        Ok(root.join(below))
    }

    /// Salt's `minion_id` file.
    pub(super) fn id_cache(&self, options: &Options) -> Result<PathBuf> {
        let below = self.config_dir.strip_prefix(&self.root_dir).or(self.config_dir.strip_prefix("/"));
        Ok(self.root_dir_with(options)?.join(below.unwrap_or(&self.config_dir)).join("minion_id"))
    }

    /// Whether `pki_dir` is where Debian's build keeps a minion's key, under any `root_dir`.
    pub fn is_debians_pki_dir(pki_dir: &Path) -> bool {
        pki_dir.ends_with(Path::new(DEBIAN_STATE_DIR.trim_start_matches('/')).join("pki/minion"))
    }

    /// The key folder of a `role`, `minion` or `proxy`, whose config has no `pki_dir`. It is before `root_dir`.
    pub(super) fn default_pki_dir(&self, options: &Options, role: &str) -> Result<PathBuf> {
        let built = self.lib_state_dir.join("pki").join(role);
        let debians = Path::new(DEBIAN_STATE_DIR).join("pki").join(role);
        // With no Salt to read, the folder that it has made shows how it was built.
        let is_debians = self.source == PathSource::NotFound
            && self.build == Build::Usual
            && self.under_root(options, &debians)?.is_dir()
            && !self.under_root(options, &built)?.exists();
        Ok(if is_debians { debians } else { built })
    }

    /// Refuses a default `pki_dir` that may not be the one in use, since a new key there would replace the
    /// working one on the master.
    pub(super) fn check_default_pki_dir(
        &self,
        options: &Options,
        config_dir: &Path,
        pki_dir: &Path,
    ) -> Result<()> {
        let is_read = matches!(self.source, PathSource::Read(_));
        let mut rivals = Vec::new();
        // A machine that has moved from Debian's packages to Salt's own still has its old key.
        if self.build == Build::Usual && !(is_read && pki_dir.exists()) {
            rivals.push(self.under_root(options, &Path::new(DEBIAN_STATE_DIR).join("pki/minion"))?);
        }
        // A Salt that was built for this config folder would keep its key there. If ours was, we know better:
        // that key is from an enrolment before Salt was installed.
        let own_config_dir = self.under_root(options, &self.config_dir)?;
        let is_built_for_it = is_read && own_config_dir == config_dir;
        if !is_built_for_it && !has_key(pki_dir) {
            rivals.push(config_dir.join("pki/minion"));
        }
        if let Some(rival) = rivals.iter().find(|rival| *rival != pki_dir && has_key(rival)) {
            let (expected, rival) = (pki_dir.display(), rival.display());
            let fault = format!("is not set, so it should be {expected}, yet there is a key in {rival}");
            return Err(unusable("pki_dir", &fault));
        }
        match &self.source {
            PathSource::Unclear(cause) if !has_key(pki_dir) => {
                Err(unusable("pki_dir", &format!("is not set, and its default is not known: {cause}")))
            }
            _ => Ok(()),
        }
    }
}

fn has_key(folder: &Path) -> bool {
    folder.join("minion.pem").exists()
}

/// The folders of Salt's Python package that `program` may load.
fn packages_of(program: &Path) -> BTreeSet<PathBuf> {
    let Ok(program) = program.canonicalize() else { return BTreeSet::new() };
    let mut start = Vec::new();
    let read = File::open(&program).and_then(|file| file.take(MAX_LAUNCHER_BYTES).read_to_end(&mut start));
    let launcher = String::from_utf8_lossy(&start);
    if read.is_err() || launcher.contains("PYTHONPATH") {
        return BTreeSet::new();
    }
    // A copied launcher, or a wrapper, names the Python or the launcher of the real installation.
    let runs_salt = |path: &&Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        path.is_absolute() && (name.starts_with("python") || name.starts_with("salt-"))
    };
    let named = launcher.split([' ', '\t', '\n', '"', '\'', '!']).map(Path::new).filter(runs_salt);
    // The system's Python is no hint: pip puts its launchers, and Salt, under /usr/local.
    let named = named.filter(|path| !path.starts_with("/usr/bin") && !path.starts_with("/bin"));
    named.chain([program.as_path()]).map(packages_beside).find(|found| !found.is_empty()).unwrap_or_default()
}

/// Onedir packages have their programs in the prefix itself, and all others in its `bin`.
fn packages_beside(program: &Path) -> BTreeSet<PathBuf> {
    let folder = program.parent().unwrap_or(program);
    let is_bin = folder.ends_with("bin") || folder.ends_with("sbin");
    let prefix = if is_bin { folder.parent().unwrap_or(folder) } else { folder };
    let libraries = ["lib", "lib64"].into_iter().filter_map(|name| fs::read_dir(prefix.join(name)).ok());
    libraries
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python"))
        .flat_map(|python| ["site-packages/salt", "dist-packages/salt"].map(|name| python.path().join(name)))
        .filter(|package| package.join("syspaths.py").exists())
        .collect()
}

fn variables_of(package: &Path) -> Result<Variables, String> {
    let path = package.join("_syspaths.py");
    let source = text::read(&path).map_err(|failure| failure.message)?.unwrap_or_default();
    parse(&source).map_err(|line| format!("line {line} of {} is not a plain path", path.display()))
}

/// Takes what Salt's `setup.py` writes: `NAME = 'path'` or `NAME = None`. The error is a line's number.
fn parse(source: &str) -> Result<Variables, usize> {
    let mut variables = Variables::new();
    for (line, number) in source.lines().zip(1..) {
        let code = line.split('#').next().unwrap_or_default().trim_end();
        let mut words = code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let Some(name) = words.find_map(|word| VARIABLES.into_iter().find(|name| *name == word)) else {
            // An import of all names could set any.
            if code.ends_with("import *") {
                return Err(number);
            }
            continue;
        };
        match code.split_once('=').map(|(target, value)| (target.trim_end(), value.trim())) {
            Some((target, "None")) if target == name => variables.remove(name),
            Some((target, value)) if target == name => {
                variables.insert(name, quoted_path(value).ok_or(number)?)
            }
            // Another variable is made from this one.
            Some((target, _)) if target.bytes().all(|c| c.is_ascii_uppercase() || c == b'_') => None,
            _ => return Err(number),
        };
    }
    Ok(variables)
}

fn quoted_path(value: &str) -> Option<PathBuf> {
    let path = ['\'', '"'].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))?;
    let is_plain = path.starts_with('/') && !path.contains(['\'', '"', '\\']);
    is_plain.then(|| path.into())
}

#[cfg(test)]
mod tests {
    use super::super::files::tests::folder_with;
    use super::*;

    const DEBIAN: &str = "# Generated\n\nROOT_DIR = None\nLIB_STATE_DIR = '/var/lib/salt'  # moved\n";

    #[test]
    fn the_package_is_found_in_each_layout() {
        for (program, launcher, package) in [
            ("usr/bin/salt-minion", "#!/usr/bin/python3", "usr/lib/python3/dist-packages"),
            ("usr/bin/salt-minion", "#!/usr/bin/python3", "usr/lib64/python3.9/site-packages"),
            ("opt/salt/salt-minion", "#!/bin/sh", "opt/salt/lib/python3.10/site-packages"),
            ("usr/bin/salt-minion", "#!@/venv/bin/python", "venv/lib/python3.11/site-packages"),
            ("start", "#!/bin/sh\nexec '@/venv/bin/salt-minion'", "venv/lib/python3.11/site-packages"),
        ] {
            let root = folder_with(&[
                (program, launcher),
                (&format!("{package}/salt/syspaths.py"), ""),
                (&format!("{package}/salt/_syspaths.py"), DEBIAN),
            ]);
            let paths = BuildPaths::of_program(Build::Usual, &root.path().join(program));
            assert_eq!(paths.lib_state_dir, Path::new("/var/lib/salt"), "{program} {launcher}");
            assert_eq!(paths.config_dir, Path::new("/etc/salt"));
        }
    }

    #[test]
    fn two_salts_that_differ_leave_the_paths_unclear() {
        let root = folder_with(&[
            ("bin/salt-minion", ""),
            ("lib/python3.9/site-packages/salt/syspaths.py", ""),
            ("lib/python3/dist-packages/salt/syspaths.py", ""),
            ("lib/python3/dist-packages/salt/_syspaths.py", DEBIAN),
        ]);
        let paths = BuildPaths::of_program(Build::Usual, &root.path().join("bin/salt-minion"));
        assert!(matches!(paths.source, PathSource::Unclear(_)), "{paths:?}");
    }

    #[test]
    fn a_path_that_only_python_can_work_out_is_not_guessed() {
        for source in [
            "\nCONFIG_DIR = ROOT_DIR + '/etc'",
            "\nCONFIG_DIR = '/a' + '/b'",
            "if x:\n    CONFIG_DIR = '/a'",
            "\nCONFIG_DIR = 'etc'",
            "\nfrom site_paths import *",
        ] {
            assert_eq!(parse(source), Err(2), "{source}");
        }
        assert_eq!(parse("SRV_ROOT_DIR = '/srv'\nLOGS_DIR = ROOT_DIR + '/log'"), Ok(Variables::new()));
    }
}
