//! Finding and merging the YAML files of a master or minion.

use std::path::{Path, PathBuf};

use saltward_base::{Failure, Kind, Result, text};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use super::yaml_id;
use crate::HashType;

/// How deep includes may nest. Past this, a file includes itself.
const DEEPEST_INCLUDE: usize = 16;

/// Declares the options that saltward reads. A later file's value replaces an earlier one's.
macro_rules! options {
    ($($(#[$attribute:meta])* $name:ident: $type:ty,)+) => {
        #[derive(Debug, Default, Deserialize)]
        pub(super) struct Options {
            $($(#[$attribute])* pub $name: Option<$type>,)+
        }

        impl Options {
            fn overridden_by(self, later: Self) -> Self {
                Self { $($name: later.$name.or(self.$name),)+ }
            }
        }
    };
}

options! {
    include: Patterns,
    default_include: Patterns,
    root_dir: PathBuf,
    pki_dir: PathBuf,
    cachedir: PathBuf,
    sock_dir: PathBuf,
    user: String,
    hash_type: HashType,
    #[serde(rename = "id")]
    written_id: Spanned<String>,
    #[serde(skip)]
    id: String,
    append_domain: String,

    keysize: usize,
    master: IgnoredAny,
    master_port: IgnoredAny,
    rejected_retry: IgnoredAny,
    minion_id_caching: bool,

    ret_port: u16,
    loop_interval: f64,
    rotate_aes_key: bool,
    preserve_minion_cache: bool,
    auto_accept: bool,
    open_mode: bool,
    autoreject_file: PathBuf,
    cluster_id: String,
    cluster_pki_dir: PathBuf,
    ipc_mode: String,
    tcp_master_pub_port: u16,
    tcp_master_pull_port: u16,
    #[serde(rename = "keys.cache_driver")]
    keys_cache_driver: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub(super) enum Patterns {
    One(String),
    Many(Vec<String>),
}

impl Options {
    /// Reads `folder/role`, then `role.d/*.conf`, then the `include`s, leaving out the file `except`.
    pub fn load(folder: &Path, role: &str, except: Option<&Path>) -> Result<Self> {
        let path = folder.join(role);
        let main = Self::read(&path)?;
        let drop_ins =
            main.default_include.clone().unwrap_or_else(|| Patterns::One(format!("{role}.d/*.conf")));
        let includes = main.include.clone();
        main.including(Some(drop_ins), &path, except, 0)?.including(includes, &path, except, 0)
    }

    fn including(
        mut self,
        patterns: Option<Patterns>,
        from: &Path,
        except: Option<&Path>,
        depth: usize,
    ) -> Result<Self> {
        if depth > DEEPEST_INCLUDE {
            return Err(invalid(from, "its includes form a loop"));
        }
        for path in patterns.iter().flat_map(|patterns| patterns.expand(from)) {
            // The minion writes _schedule.conf itself, and sets it aside itself when it is broken.
            if Some(path.as_path()) != except && !path.ends_with("_schedule.conf") {
                let included = Self::read(&path)?;
                let nested = included.include.clone();
                self = self.overridden_by(included.including(nested, &path, except, depth + 1)?);
            }
        }
        Ok(self)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = text::read(path).map_err(|failure| failure.of_kind(Kind::Config))?.unwrap_or_default();
        // A snippet could quote a password from the lines nearby.
        let options = serde_saphyr::options! { with_snippet: false };
        let read: Option<Self> =
            serde_saphyr::from_str_with_options(&text, options).map_err(|error| invalid(path, error))?;
        let mut read = read.unwrap_or_default();
        read.id =
            read.written_id.take().map(|id| yaml_id::as_salt_reads(&id, &text)).filter(|id| !id.is_empty());
        Ok(read)
    }

    /// `root_dir` goes before even an absolute path, unless the path already lies under it.
    pub fn under_root(&self, path: &Path) -> PathBuf {
        let root = self.root_dir.as_deref().unwrap_or(Path::new("/"));
        let root = std::path::absolute(root).unwrap_or_else(|_| root.to_owned());
        if path.starts_with(&root) {
            path.to_owned()
        } else {
            root.join(path.strip_prefix("/").unwrap_or(path))
        }
    }

    /// `id` with `append_domain` applied.
    pub fn qualified(&self, id: &str) -> String {
        match self.append_domain.as_deref() {
            Some(domain) if !id.ends_with(domain) && !id.ends_with('.') => format!("{id}.{domain}"),
            _ => id.to_owned(),
        }
    }
}

impl Patterns {
    fn each(&self) -> &[String] {
        match self {
            Self::One(pattern) => std::slice::from_ref(pattern),
            Self::Many(patterns) => patterns,
        }
    }

    /// Whether a file that may not exist yet would be read, given both ways to name it.
    pub fn would_match(&self, absolute: &Path, relative: &str) -> bool {
        let mut patterns = self.each().iter().flat_map(|pattern| glob::Pattern::new(pattern));
        patterns.any(|pattern| pattern.matches_path(absolute) || pattern.matches(relative))
    }

    fn expand(&self, from: &Path) -> Vec<PathBuf> {
        let literal = |folder: &Path| PathBuf::from(glob::Pattern::escape(&folder.to_string_lossy()));
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let expand = |pattern: &String| {
            let pattern = match pattern.strip_prefix("~/").zip(std::env::home_dir()) {
                Some((rest, home)) => literal(&home).join(rest),
                None => literal(from.parent().unwrap_or(from)).join(pattern),
            };
            let found = glob::glob_with(&pattern.to_string_lossy().replace("**", "*"), options);
            found.into_iter().flatten().flatten().filter(|path| path.is_file())
        };
        self.each().iter().flat_map(expand).collect()
    }
}

fn invalid(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Kind::Config
        .because("bad-salt-config", format_args!("cannot read Salt's {}: {cause}", path.display()))
        .next("Mend that file, or name another folder with --salt-config-dir.")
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

    fn load(files: &[(&str, &str)]) -> Result<Options> {
        Options::load(folder_with(files).path(), "master", None)
    }

    #[test]
    fn includes_override_drop_ins_which_override_the_main_file() {
        let options = load(&[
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
        assert_eq!((options.user.unwrap(), options.id.unwrap()), ("nested".into(), "b".into()));
        assert_eq!((options.ret_port, options.keysize), (Some(2), Some(1)));
    }

    #[test]
    fn options_of_any_shape_that_are_not_ours_are_passed_over() {
        let text = "reactor:\n- 'salt/*':\n  - /a.sls\nnodegroups: {1: x, yes: [a,\n b]}\nauto_accept: yes\nid:\nappend_domain: ''";
        let options = load(&[("master", text)]).unwrap();
        assert_eq!(
            (options.auto_accept, &options.id, options.qualified("a")),
            (Some(true), &None, "a".into())
        );
    }

    #[test]
    fn a_duplicate_key_or_a_loop_is_an_error_that_names_the_file() {
        for text in ["user: a\nuser: b", "include: master"] {
            let failure = load(&[("master", text)]).unwrap_err();
            assert!(failure.kind == Kind::Config && failure.message.contains("/master:"), "{failure}");
        }
    }

    #[test]
    fn root_dir_goes_before_a_path_unless_it_is_there_already() {
        let options = load(&[("master", "root_dir: /r")]).unwrap();
        for path in ["/pki", "pki", "/r/pki"] {
            assert_eq!(options.under_root(Path::new(path)), Path::new("/r/pki"));
        }
    }

    #[test]
    fn a_bare_id_is_rewritten_as_salt_rewrites_it() {
        for (written, id) in [
            ("007", "7"),
            ("010", "10"),
            ("yes", "True"),
            ("Off", "False"),
            ("1.10", "1.1"),
            ("1.0", "1.0"),
            ("1_000", "1000"),
            ("0x1f", "31"),
            ("n", "n"),
            ("09", "09"),
            ("1e3", "1e3"),
            ("10.0.0.1", "10.0.0.1"),
            ("'007'", "007"),
            ("\"yes\"", "yes"),
        ] {
            assert_eq!(
                load(&[("master", &format!("# é\nid: {written}"))]).unwrap().id.unwrap(),
                id,
                "{written}"
            );
        }
    }
}
