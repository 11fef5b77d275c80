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

/// A series of Salt that `tests/bin/install-salt` installs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Salt {
    V3006 = 3006,
    V3007 = 3007,
    V3008 = 3008,
}

impl Salt {
    pub fn venv(self) -> PathBuf {
        let series = self as u16;
        let venv = target_dir().join(format!("salt/{series}"));
        assert!(venv.join("bin/salt").exists(), "Salt is missing; run tests/bin/install-salt {series}");
        venv
    }
}

/// Makes a test of `fn name(salt: Salt)` for each series named.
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
