//! Finding and merging the files of a master, a minion or a proxy, as Salt's loader does.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::unistd::User;
use saltward_base::{Failure, Kind, Result, text};

use super::options::{Options, unusable};
use super::yaml::{self, Fault};

/// How deep includes may nest, and how many times one config may include a file.
const DEEPEST_INCLUDE: usize = 64;
const MOST_INCLUDED: usize = 10_000;

const AS_PYTHON_GLOBS: glob::MatchOptions = glob::MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// What the files of one role say together.
pub(super) struct Loaded {
    pub options: Options,
    /// Why each included file that Salt cannot read was skipped.
    pub skipped: Vec<Failure>,
    /// Whether Salt would read the file that was left out, if it were there.
    pub would_read_exception: bool,
}

/// Reads `folder/role`, then `role.d/*.conf`, then each `include`, leaving out the file `except`.
pub(super) fn load(folder: &Path, role: &str, except: Option<&Path>) -> Result<Loaded> {
    let path = folder.join(role);
    let text = match read(&path)? {
        Some(text) => text,
        // Salt makes a missing file from its template, without the first line.
        None => read(&folder.join(format!("{role}.template")))?
            .and_then(|template| Some(template.split_once('\n')?.1.to_owned()))
            .unwrap_or_default(),
    };
    let mut options =
        parse(&text).map_err(|(Fault::Invalid(cause) | Fault::PastLimit(cause))| invalid(&path, cause))?;
    let drop_ins = options.patterns("default_include")?.unwrap_or_else(|| vec![format!("{role}.d/*.conf")]);
    let includes = options.patterns("include")?.unwrap_or_default();

    let mut reader = Reader { except, ..Reader::default() };
    options.replace_with(&reader.include(&drop_ins, &path, 0)?);
    options.replace_with(&reader.include(&includes, &path, 0)?);
    Ok(Loaded { options, skipped: reader.skipped, would_read_exception: reader.would_read_exception })
}

fn read(path: &Path) -> Result<Option<String>> {
    text::read(path).map_err(|failure| failure.of_kind(Kind::Config))
}

pub(super) fn parse(text: &str) -> Result<Options, Fault> {
    yaml::load(text).map(Options::from_iter)
}

#[derive(Default)]
struct Reader<'a> {
    except: Option<&'a Path>,
    /// Each file with its own includes, so that one which is included many times is read once.
    known: HashMap<PathBuf, Rc<Options>>,
    included: usize,
    skipped: Vec<Failure>,
    would_read_exception: bool,
}

impl Reader<'_> {
    fn include(&mut self, patterns: &[String], from: &Path, depth: usize) -> Result<Options> {
        let mut merged = Options::default();
        for pattern in patterns {
            let pattern = absolute_pattern(pattern, from);
            self.would_read_exception |= self
                .except
                .zip(glob::Pattern::new(&pattern).ok())
                .is_some_and(|(except, pattern)| pattern.matches_path_with(except, AS_PYTHON_GLOBS));
            for path in matching(&pattern, from)? {
                self.included += 1;
                if depth >= DEEPEST_INCLUDE || self.included > MOST_INCLUDED {
                    let limits = format!("more than {DEEPEST_INCLUDE} deep or {MOST_INCLUDED} in all");
                    return Err(invalid(from, format_args!("its includes form a loop, or are {limits}")));
                }
                if Some(path.as_path()) != self.except {
                    merged.merge(&*self.file(&path, depth)?);
                }
            }
        }
        Ok(merged)
    }

    fn file(&mut self, path: &Path, depth: usize) -> Result<Rc<Options>> {
        // Not the file's own real path, since its includes start from the folder in which it was found.
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        let place =
            folder.zip(path.file_name()).map_or_else(|| path.to_owned(), |(folder, name)| folder.join(name));
        if let Some(options) = self.known.get(&place) {
            return Ok(options.clone());
        }
        let mut options = match parse(&read(path)?.unwrap_or_default()) {
            Ok(options) => options,
            // The minion writes this one itself, and sets it aside itself when it is broken.
            Err(Fault::Invalid(_)) if path.to_string_lossy().ends_with("_schedule.conf") => {
                Options::default()
            }
            Err(Fault::Invalid(cause)) => {
                self.skipped.push(invalid(path, cause).next("Fix that file."));
                Options::default()
            }
            Err(Fault::PastLimit(cause)) => return Err(invalid(path, cause)),
        };
        let includes = options.patterns("include")?.unwrap_or_default();
        options.replace_with(&self.include(&includes, path, depth + 1)?);
        Ok(self.known.entry(place).or_insert(options.into()).clone())
    }
}

/// As an absolute pattern. To Python's `glob`, `**` is the same as `*`.
fn absolute_pattern(pattern: &str, from: &Path) -> String {
    let at_home = pattern.strip_prefix('~').and_then(|rest| {
        let (name, rest) = rest.split_once('/').unwrap_or((rest, ""));
        let home =
            if name.is_empty() { std::env::home_dir() } else { Some(User::from_name(name).ok()??.dir) };
        Some(home?.join(rest))
    });
    let path = at_home.unwrap_or_else(|| from.parent().unwrap_or(from).join(pattern));
    let mut chars: Vec<char> = PathBuf::from_iter(path.components()).to_string_lossy().chars().collect();
    chars.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    String::from_iter(chars)
}

fn matching(pattern: &str, from: &Path) -> Result<Vec<PathBuf>> {
    let found = glob::glob_with(
        pattern,
        glob::MatchOptions { require_literal_leading_dot: false, ..AS_PYTHON_GLOBS },
    );
    let found = found.map_err(|_| unusable("include", &format!("is not a glob in {}", from.display())))?;
    // A master reads its config as root, so a folder that cannot be listed here is not empty to it.
    let mut paths = found
        .map(|path| {
            path.map_err(|error| Failure::io("list", error.path(), error.error()).of_kind(Kind::Config))
        })
        .collect::<Result<Vec<_>>>()?;
    let is_dotted = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b".");
    paths.retain(|path| {
        let mut names = path.iter().rev().zip(Path::new(pattern).iter().rev());
        path.is_file() && names.all(|(name, wanted)| is_dotted(wanted) || !is_dotted(name))
    });
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(paths)
}

fn invalid(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Kind::Config
        .because("bad-salt-config", format_args!("cannot read Salt's {}: {cause}", path.display()))
        .next("Fix that file, or name another folder with --salt-config-dir.")
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text.replace("@", folder.path().to_str().unwrap())).unwrap();
        }
        folder
    }

    fn load(files: &[(&str, &str)]) -> Result<Loaded> {
        super::load(folder_with(files).path(), "master", None)
    }

    #[test]
    fn includes_override_drop_ins_which_override_the_main_file() {
        let Loaded { options, .. } = load(&[
            (
                "master",
                "\u{feff}include: [extra/*]\r\nuser: main\r\nid: main\r\nret_port: 1\r\nkeysize: 1\r\n",
            ),
            ("master.d/a.conf", "user: a\nid: a\nret_port: 2"),
            ("master.d/b.conf", "user: b\nid: b"),
            ("master.d/c.conf", "# only a comment\n"),
            ("master.d/.hidden.conf", "keysize: 2"),
            ("master.d/d.conf.bak", "keysize: 3"),
            ("extra/one", "user: one\ninclude: ../nested"),
            ("nested", "user: nested"),
        ])
        .unwrap();
        assert_eq!((options.text("user"), options.id()), (Ok(Some("nested")), Ok(Some("b".into()))));
        assert_eq!((options.number("ret_port"), options.number("keysize")), (Ok(Some(2)), Ok(Some(1))));
    }

    #[test]
    fn options_of_any_shape_that_are_not_ours_are_passed_over() {
        let text = "reactor:\n- 'salt/*':\n  - /a.sls\nnodegroups: {2: x, yes: [a,\n b]}\ngrains:\n  role: 'web'#x\nlimit: .inf\nid: a";
        assert_eq!(load(&[("master", text)]).unwrap().options.id(), Ok(Some("a".into())));
    }

    #[test]
    fn a_duplicate_key_or_a_loop_is_an_error_that_names_the_file() {
        for text in ["user: a\nuser: b", "include: master"] {
            let failure = load(&[("master", text)]).err().unwrap();
            assert!(failure.kind == Kind::Config && failure.message.contains("/master:"), "{failure}");
        }
    }

    #[test]
    fn a_broken_drop_in_is_skipped_whole_and_named() {
        let loaded = load(&[("master", "id: main"), ("master.d/x.conf", "id: x\na: 1\na: 2")]).unwrap();
        assert_eq!(loaded.options.id(), Ok(Some("main".into())));
        assert!(loaded.skipped[0].message.ends_with("x.conf: line 3: a is set twice"));
    }

    /// Each level's `width` files include all of the next level's.
    fn load_tree(depth: usize, width: usize) -> Result<Loaded> {
        let level = |n: usize| {
            (0..width).map(move |file| (format!("{n}/{file}"), format!("id: {n}\ninclude: ../{}/*", n + 1)))
        };
        let files: Vec<_> =
            (1..=depth).flat_map(level).chain([("master".into(), "include: 1/*".into())]).collect();
        load(&files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect::<Vec<_>>())
    }

    #[test]
    fn includes_15_deep_and_4_wide_are_read() {
        assert_eq!(load_tree(15, 4).unwrap().options.id(), Ok(Some("15".into())));
    }

    #[test]
    fn includes_have_limits() {
        assert!(load_tree(DEEPEST_INCLUDE, 1).is_ok() && load_tree(2, 99).is_ok());
        for refused in [load_tree(DEEPEST_INCLUDE + 1, 1), load_tree(2, 100)] {
            assert!(refused.err().unwrap().message.contains("its includes"));
        }
    }
}
