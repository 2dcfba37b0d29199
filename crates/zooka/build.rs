//! Has the linker put the code that a broker starts with in one place. Linux maps a program 64 KiB
//! at a time, so scattered among the rest it would make nearly all of the program resident.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Patterns of symbols, from `bench/starting_code.py`. One that matches nothing does no harm.
const STARTING_CODE: &str = include_str!("starting-code.txt");

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=starting-code.txt");
    // `mold -run` changes the linker by this.
    println!("cargo::rerun-if-env-changed=LD_PRELOAD");
    if env::var("PROFILE")? != "release" || env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let script = out.join("starting-code.ld");
    let sections =
        STARTING_CODE.lines().map(|name| format!(".text.{name} .text.unlikely.{name}\n"));
    let sections = String::from_iter(sections);
    fs::write(
        &script,
        format!("SECTIONS {{ .text.starting : {{ *({sections}) }} }} INSERT BEFORE .text;"),
    )?;
    let argument = format!("-T{}", script.display());
    if links_with(&argument, &out)? {
        println!("cargo::rustc-link-arg-bins={argument}");
    } else {
        println!(
            "cargo::warning=only lld and GNU ld can order the code; zooka will take 5 MiB more"
        );
    }
    Ok(())
}

/// mold and gold refuse the script, and there are too many ways of choosing them to ask.
fn links_with(argument: &str, out: &Path) -> Result<bool, Box<dyn Error>> {
    fs::write(out.join("trial.rs"), "fn main() {}")?;
    let trial = Command::new(env::var("RUSTC")?)
        .arg(out.join("trial.rs"))
        .arg(format!("--out-dir={}", out.display()))
        .arg(format!("--target={}", env::var("TARGET")?))
        .arg(format!("-Clink-arg={argument}"))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'))
        .output()?;
    Ok(trial.status.success())
}
