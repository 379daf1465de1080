//! A chat of many turns, from a terminal or from the lines of a pipe.

use super::answer::Answerer;
use anyhow::{Context, Result};
use model_files::chat::Conversation;
use signal_hook::{consts::SIGINT, flag};
use std::io::{self, BufRead, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::Arc;

const HELP: &str = "Type a message, or put several lines between two lines of \"\"\". \
    /clear forgets the chat, and /bye or Ctrl-D ends it. Ctrl-C stops an answer.";
const QUOTES: &str = "\"\"\"";

#[derive(Debug, PartialEq)]
enum Input {
    Message(String),
    Clear,
    End,
}

/// `first` is a turn that comes before the input's.
pub fn run(mut chat: Conversation, mut answerer: Answerer, first: Option<&str>) -> Result<()> {
    let is_typed = io::stdin().is_terminal();
    // Ctrl-C sets this. If it is set already, as it is between answers, Ctrl-C ends the program.
    let stops = Arc::new(AtomicBool::new(true));
    if is_typed {
        flag::register_conditional_default(SIGINT, stops.clone())?;
        flag::register(SIGINT, stops.clone())?;
        eprintln!("{HELP}");
    }
    let mut first = first.map(|text| Ok(Input::Message(text.to_owned())));
    let mut lines = io::stdin().lock().lines();
    loop {
        let input = first.take().unwrap_or_else(|| {
            if is_typed {
                eprint!("\n> ");
            }
            read(&mut lines).context("cannot read the input")
        });
        let question = match input? {
            Input::Message(text) => text,
            Input::Clear => {
                chat.clear();
                continue;
            }
            Input::End => return Ok(()),
        };
        stops.store(false, Relaxed);
        let outcome = (chat.prompt(&question))
            .and_then(|prompt| answerer.answer(&prompt, || stops.load(Relaxed)));
        stops.store(true, Relaxed);
        match outcome {
            Ok((answer, _)) => chat.record(&question, &answer),
            Err(error) if is_typed => eprintln!("error: {error:#}\n/clear starts a new chat."),
            Err(error) => return Err(error),
        }
    }
}

fn read(lines: &mut impl Iterator<Item = io::Result<String>>) -> io::Result<Input> {
    while let Some(line) = lines.next().transpose()? {
        let line = line.trim_start_matches('\u{feff}');
        return Ok(match line.trim() {
            "" => continue,
            "/bye" | "/exit" => Input::End,
            "/clear" => Input::Clear,
            QUOTES => {
                let is_end = |line: &io::Result<String>| {
                    line.as_ref().is_ok_and(|line| line.trim() == QUOTES)
                };
                let quoted: io::Result<Vec<_>> = lines.take_while(|line| !is_end(line)).collect();
                Input::Message(quoted?.join("\n"))
            }
            _ => Input::Message(line.to_owned()),
        });
    }
    Ok(Input::End)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_become_turns() {
        let text = "\u{feff}one\r\n\r\n\"\"\"\n/bye\n\n two\n\"\"\"\n/clear\n/usr is a folder";
        let mut lines = text.as_bytes().lines();
        let message = |text: &str| Input::Message(text.into());
        let wanted = [
            message("one"),
            message("/bye\n\n two"),
            Input::Clear,
            message("/usr is a folder"),
            Input::End,
        ];
        for input in wanted {
            assert_eq!(read(&mut lines).unwrap(), input);
        }
    }
}
