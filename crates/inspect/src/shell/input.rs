//! Lines from a terminal or a pipe. A thread waits for them, so that the session stays alive.

use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;
use std::sync::mpsc as blocking;
use std::thread;

use anyhow::{Context as _, Result, anyhow, ensure};
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::Validator;
use rustyline::{CompletionType, Config, Context, Editor, ExternalPrinter, Helper};
use tokio::sync::{mpsc, oneshot};

use super::syntax::COMMANDS;

/// Sixteen times the largest znode that a server usually takes.
const MAX_LINE_BYTES: u64 = 16 << 20;
const HISTORY_FILE: &str = ".zooka_history";

pub enum Input {
    Line(String),
    /// Tab was pressed below this path.
    Children(String, oneshot::Sender<Vec<String>>),
    End,
}

type Inputs = mpsc::UnboundedSender<Result<Input>>;

pub struct Keyboard {
    prompts: blocking::Sender<String>,
    inputs: mpsc::UnboundedReceiver<Result<Input>>,
    printer: Option<Box<dyn ExternalPrinter>>,
}

impl Keyboard {
    pub fn open() -> Result<Keyboard> {
        let ((prompts, asked), (sender, inputs)) = (blocking::channel(), mpsc::unbounded_channel());
        let mut keyboard = Keyboard { prompts, inputs, printer: None };
        let mut editor = None;
        if io::stdin().is_terminal() && io::stdout().is_terminal() {
            let mut opened = open_editor(sender.clone())?;
            // A dumb terminal has none.
            keyboard.printer = opened.create_external_printer().ok().map(|p| Box::new(p) as _);
            editor = Some(opened);
        }
        // It reads only when asked, so the terminal is never left raw when the shell ends.
        thread::spawn(move || {
            for prompt in asked {
                let input = editor.as_mut().map_or_else(piped_line, |it| typed_line(it, &prompt));
                let _ = sender.send(input);
            }
        });
        Ok(keyboard)
    }

    pub fn ask(&self, prompt: String) {
        let _ = self.prompts.send(prompt);
    }

    /// It may be cancelled.
    pub async fn next(&mut self) -> Result<Input> {
        self.inputs.recv().await.unwrap_or(Ok(Input::End))
    }

    /// Whether there is a prompt to print above.
    pub fn print_above_prompt(&mut self, text: &str) -> Result<bool> {
        let printed = self.printer.as_mut().map(|printer| printer.print(text.to_owned()));
        Ok(printed.transpose()?.is_some())
    }
}

fn piped_line() -> Result<Input> {
    let mut line = String::new();
    let read = io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line);
    let length = read.context("cannot read the commands, which must be UTF-8 text")? as u64;
    ensure!(length < MAX_LINE_BYTES, "a line is over {MAX_LINE_BYTES} bytes; no znode holds that");
    Ok(if length == 0 { Input::End } else { Input::Line(line.trim_end().to_owned()) })
}

fn history_file() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(HISTORY_FILE))
}

fn open_editor(inputs: Inputs) -> Result<Editor<Completion, FileHistory>> {
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(1000)?;
    let mut editor = Editor::with_config(config.build())?;
    editor.set_helper(Some(Completion(inputs)));
    // The shell works without its history, as on a read-only system.
    let _ = history_file().map(|file| editor.load_history(&file));
    Ok(editor)
}

fn typed_line(editor: &mut Editor<Completion, FileHistory>, prompt: &str) -> Result<Input> {
    let line = match editor.readline(prompt) {
        Ok(line) => line,
        Err(ReadlineError::Interrupted) => String::new(),
        Err(ReadlineError::Eof) => return Ok(Input::End),
        Err(error) => return Err(anyhow!("cannot read from the terminal: {error}")),
    };
    // Passwords stay off the disk.
    if !line.to_ascii_lowercase().contains("addauth") && editor.add_history_entry(&line)? {
        let _ = history_file().map(|file| editor.append_history(&file));
    }
    Ok(Input::Line(line))
}

struct Completion(Inputs);

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (before, word) = line[..at].rsplit_once(' ').unwrap_or(("", &line[..at]));
        let (stem, names) = match word.rsplit_once('/') {
            Some((parent, stem)) if word.starts_with('/') => {
                let (reply, names) = oneshot::channel();
                let parent = if parent.is_empty() { "/" } else { parent };
                let _ = self.0.send(Ok(Input::Children(parent.to_owned(), reply)));
                (stem, names.blocking_recv().unwrap_or_default())
            }
            _ if before.trim().is_empty() => {
                (word, COMMANDS.iter().map(|command| format!("{} ", command.name)).collect())
            }
            _ => (word, Vec::new()),
        };
        let fits = |name: &String| name.starts_with(stem) && !name.contains(char::is_control);
        let pair = |name: String| Pair { display: name.clone(), replacement: name };
        Ok((at - stem.len(), names.into_iter().filter(fits).map(pair).collect()))
    }
}

impl Hinter for Completion {
    type Hint = String;
}
impl Highlighter for Completion {}
impl Validator for Completion {}
impl Helper for Completion {}
