//! Where the programs under test are.

use std::env;
use std::path::PathBuf;

/// `target/PROFILE`, or `target/TRIPLE/PROFILE`. Tests are one folder further down.
fn profile_dir() -> PathBuf {
    let own = env::current_exe().unwrap();
    own.ancestors()
        .skip(1)
        .find(|dir| !dir.ends_with("deps") && !dir.ends_with("examples"))
        .unwrap()
        .to_owned()
}

pub(crate) fn target_dir() -> PathBuf {
    profile_dir()
        .ancestors()
        .skip(1)
        .find(|dir| !dir.to_string_lossy().ends_with("-linux-gnu"))
        .unwrap()
        .to_owned()
}

/// `saltward` or `saltward-agent`: in `SALTWARD_BIN_DIR`, or else as Cargo built it.
pub fn program(name: &str) -> PathBuf {
    let path = env::var_os("SALTWARD_BIN_DIR").map_or_else(profile_dir, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing; `make test` builds it", path.display());
    path
}

/// One of the programs that `tests/bin/install-conda` installs.
pub fn tool(package: &str, name: &str) -> PathBuf {
    target_dir().join(package).join("bin").join(name)
}

/// A series or a release of Salt, by the name that `tests/bin/install-salt` was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub &'static str);

impl Salt {
    pub const V3006: Self = Self("3006");
    pub const V3007: Self = Self("3007");
    pub const V3008: Self = Self("3008");

    pub const V3006_0: Self = Self("3006.0");
    pub const V3006_9: Self = Self("3006.9");
    pub const V3006_30: Self = Self("3006.30");
    pub const V3007_0: Self = Self("3007.0");
    pub const V3007_1: Self = Self("3007.1");
    pub const V3007_17: Self = Self("3007.17");
    pub const V3008_0: Self = Self("3008.0");
    pub const V3008_7: Self = Self("3008.7");

    /// Such as 3008.
    pub fn series(self) -> u16 {
        self.0[..4].parse().unwrap()
    }

    pub fn venv(self) -> PathBuf {
        let name = self.0;
        let venv = target_dir().join("salt").join(name);
        assert!(venv.join("bin/salt").exists(), "Salt is missing; run tests/bin/install-salt {name}");
        venv
    }
}

/// Makes a test of `fn name(salt: Salt)` for each series or release named.
#[macro_export]
macro_rules! on_salt {
    ($name:ident: $($series:ident),+) => {
        #[allow(non_snake_case)]
        mod $name {
            $(#[test]
            fn $series() {
                super::$name($crate::Salt::$series);
            })+
        }
    };
}
