//! Man pages and shell completions, for the package.

use clap_complete::Shell;
use std::path::Path;

pub fn write(command: clap::Command, dir: &Path) -> anyhow::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    std::fs::create_dir_all(dir)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut command, "awpd", dir)?;
    }
    Ok(clap_mangen::generate_to(command, dir)?)
}
