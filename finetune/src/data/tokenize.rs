//! Turns records into examples.

use super::chats::{self, Transcript};
use super::example::Example;
use super::records::{DataFile, Record};
use anyhow::{anyhow, bail, ensure, Context, Result};
use model_files::chat::{Chat, Encoder, Message, Rendered, Template};
use model_files::source::Source;
use std::iter;
use tokenizers::{Encoding, Tokenizer};

/// [`Template::render_all`], or that in another process.
pub type Render = fn(&Template, &[Chat], i64) -> Result<Vec<Rendered>>;

/// Rendering may start a process, whose time and memory are limited. It gets about this much.
const GROUP_CHATS: usize = 256;
const GROUP_BYTES: usize = 1 << 20;

pub struct Tokenization {
    tokenizer: Tokenizer,
    template: Option<Template>,
    end_token: Option<u32>,
    context: usize,
    length: usize,
    render: Render,
    time: i64,
}

/// A conversation whose chats are yet to be rendered.
struct Waiting {
    line: usize,
    mark: char,
    messages: Vec<Message>,
    chats: usize,
}

impl Tokenization {
    /// Text is cut into pieces of `length` tokens. `time` is for templates that write the date.
    pub fn new(source: &Source, length: usize, render: Render, time: i64) -> Result<Self> {
        let (tokenizer, context) = (source.tokenizer()?, source.context()?);
        Ok(Self {
            template: source.template(&tokenizer)?,
            tokenizer,
            end_token: source.end_tokens()?.first().copied(),
            context,
            length: length.min(context),
            render,
            time,
        })
    }

    /// In the file's order.
    pub fn examples(&self, file: &DataFile) -> Result<Vec<Example>> {
        let encoder = Encoder::new(&self.tokenizer, self.template.as_ref());
        let (mut examples, mut waiting, mut chats) = (Vec::new(), Vec::new(), Vec::new());
        for (index, &(line, ref record)) in file.records.iter().enumerate() {
            let mut add = || {
                let messages = match (record, &self.template) {
                    (Record::Text(text), _) => {
                        let pieces = self.pieces(&encoder, text)?;
                        examples.extend(iter::repeat(line).zip(pieces));
                        return Ok(());
                    }
                    (Record::Completion { prompt, completion }, None) => {
                        examples.push((line, self.continuation(&encoder, prompt, completion)?));
                        return Ok(());
                    }
                    (Record::Messages(_), None) => {
                        bail!("`messages` needs a chat template, and the model has none")
                    }
                    (Record::Completion { prompt, completion }, Some(_)) => {
                        vec![
                            Message::new("user", prompt),
                            Message::new("assistant", completion),
                        ]
                    }
                    (Record::Messages(messages), Some(_)) => messages.clone(),
                };
                self.check_size(&messages)?;
                waiting.push(Waiting::new(&encoder, line, messages, &mut chats)?);
                Ok(())
            };
            add().with_context(|| file.place(line))?;
            let is_full = chats.len() >= GROUP_CHATS
                || chats.iter().map(Chat::bytes).sum::<usize>() >= GROUP_BYTES;
            if is_full || index + 1 == file.records.len() {
                examples.extend(self.conversations(&encoder, file, &waiting, &chats)?);
                (waiting, chats) = (Vec::new(), Vec::new());
            }
        }
        examples.sort_by_key(|&(line, _)| line);
        Ok(examples.into_iter().map(|(_, example)| example).collect())
    }

    /// Each piece starts with the last token of the one before, so every token is predicted once.
    /// Before that comes the model's first token, if it has one, since models lean on it.
    fn pieces(&self, encoder: &Encoder, text: &str) -> Result<Vec<Example>> {
        let mark = encoder.mark(&[text])?;
        let encoding = encoder.encode(&encoder.escape(text, mark), mark, true)?;
        let added = encoding.get_special_tokens_mask().iter();
        let lead = added.take_while(|&&is_added| is_added == 1).count();
        let tokens = self.with_end(&encoding);
        ensure!(
            tokens.len() > 1,
            "the text has one token, so there is nothing to predict"
        );
        ensure!(
            self.length > lead + 1,
            "a length of {} leaves no token to predict",
            self.length
        );
        let (mut pieces, mut next) = (Vec::new(), 1);
        while next < tokens.len() {
            let mut piece = tokens[..lead.min(next - 1)].to_vec();
            let mut counted = vec![false; piece.len() + 1];
            let end = tokens.len().min(next + self.length - counted.len());
            piece.extend(&tokens[next - 1..end]);
            counted.resize(piece.len(), true);
            pieces.push(Example {
                tokens: piece,
                counted,
            });
            next = end;
        }
        Ok(pieces)
    }

    fn continuation(&self, encoder: &Encoder, prompt: &str, completion: &str) -> Result<Example> {
        let mark = encoder.mark(&[prompt, completion])?;
        let [prompt, completion] = [prompt, completion].map(|text| encoder.escape(text, mark));
        // The mark keeps the two from spelling a control token between them.
        let text = format!("{prompt}{mark}{completion}");
        let encoding = encoder.encode(&text, mark, true)?;
        let start = text.len() - completion.len();
        let first = encoding
            .get_offsets()
            .iter()
            .position(|&(_, end)| end > start);
        let (first, tokens) = (first.unwrap_or(encoding.len()), self.with_end(&encoding));
        let counted = (0..tokens.len()).map(|at| at >= first).collect();
        self.whole(tokens, counted)
    }

    fn with_end(&self, encoding: &Encoding) -> Vec<u32> {
        let mut tokens = encoding.get_ids().to_vec();
        tokens.extend(self.end_token.filter(|end| tokens.last() != Some(end)));
        tokens
    }

    /// Refuses a huge conversation before it is rendered once for each answer.
    fn check_size(&self, messages: &[Message]) -> Result<()> {
        let (texts, context) = (messages.iter().map(|one| &*one.content), self.context);
        if texts.clone().map(str::len).sum::<usize>() <= context {
            return Ok(());
        }
        let mut count = 0;
        for text in texts {
            count += self
                .tokenizer
                .encode_fast(text, false)
                .map_err(anyhow::Error::from_boxed)?
                .len();
            ensure!(
                count <= context,
                "it has at least {count} tokens, and the model's context holds {context}"
            );
        }
        Ok(())
    }

    fn conversations(
        &self,
        encoder: &Encoder,
        file: &DataFile,
        waiting: &[Waiting],
        chats: &[Chat],
    ) -> Result<Vec<(usize, Example)>> {
        const FAILURE: &str = "cannot apply the model's chat template";
        let (Some(template), Some(last)) = (&self.template, waiting.last()) else {
            return Ok(Vec::new());
        };
        let texts = (self.render)(template, chats, self.time);
        let texts = texts.with_context(|| format!("{FAILURE} up to {}", file.place(last.line)))?;
        let (mut texts, mut examples) = (texts.into_iter(), Vec::new());
        for one in waiting {
            let mut add = || {
                let own: Result<Vec<_>, _> = texts.by_ref().take(one.chats).collect();
                let own = own.map_err(|error| anyhow!("{FAILURE}: {error}"))?;
                for transcript in chats::transcripts(&one.messages, &own)? {
                    examples.push((one.line, self.answered(encoder, &transcript, one.mark)?));
                }
                anyhow::Ok(())
            };
            add().with_context(|| file.place(one.line))?;
        }
        Ok(examples)
    }

    fn answered(&self, encoder: &Encoder, transcript: &Transcript, mark: char) -> Result<Example> {
        let encoding = encoder.encode(&transcript.text, mark, false)?;
        let is_answer = |&(start, end): &(usize, usize)| {
            (transcript.answers.iter()).any(|answer| end > answer.start && start < answer.end)
        };
        let counted = encoding.get_offsets().iter().map(is_answer).collect();
        self.whole(encoding.get_ids().to_vec(), counted)
    }

    /// An answer that is cut off from its question would teach the model to make things up.
    fn whole(&self, tokens: Vec<u32>, counted: Vec<bool>) -> Result<Example> {
        let (count, context) = (tokens.len(), self.context);
        ensure!(
            count <= context,
            "it has {count} tokens, and the model's context holds {context}"
        );
        let example = Example { tokens, counted };
        ensure!(
            example.targets().next().is_some(),
            "it has no token to predict"
        );
        Ok(example)
    }
}

impl Waiting {
    fn new(
        encoder: &Encoder,
        line: usize,
        mut messages: Vec<Message>,
        all_chats: &mut Vec<Chat>,
    ) -> Result<Self> {
        let mark = encoder.mark(&Vec::from_iter(messages.iter().map(|one| &*one.content)))?;
        for message in &mut messages {
            message.content = encoder.escape(&message.content, mark);
        }
        let own = chats::to_render(&messages);
        let chats = own.len();
        all_chats.extend(own);
        Ok(Self {
            line,
            mark,
            messages,
            chats,
        })
    }
}
