//! Writes each program's manual pages and completions to `FOLDER/PROGRAM`, laid out like `/usr/share`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Command, Parser};
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "NAME"),
    (Shell::Fish, "fish/vendor_completions.d", "NAME.fish"),
    (Shell::Zsh, "zsh/site-functions", "_NAME"),
];

#[derive(Parser)]
struct Options {
    folder: PathBuf,
}

fn main() -> io::Result<()> {
    let Options { folder } = Options::parse();
    for command in [saltward::command(), saltward_agent::command()] {
        let share = folder.join(command.get_name());
        write_completions(command.clone(), &share)?;
        clap_mangen::generate_to(command, made(share.join("man/man1"))?)?;
    }
    Ok(())
}

fn write_completions(mut command: Command, share: &Path) -> io::Result<()> {
    let name = command.get_name().to_owned();
    for (shell, folder, file) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, &name, &mut script);
        fs::write(made(share.join(folder))?.join(file.replace("NAME", &name)), script)?;
    }
    Ok(())
}

fn made(folder: PathBuf) -> io::Result<PathBuf> {
    fs::create_dir_all(&folder).map(|()| folder)
}
