//! Finds the assistant's turns in a conversation's text. Few templates mark them, so a turn is what
//! it adds to the text before it.

use anyhow::{ensure, Result};
use model_files::chat::{Chat, Message};
use std::ops::Range;

/// Text, and the bytes of it that the model is to learn.
pub struct Transcript {
    pub text: String,
    pub answers: Vec<Range<usize>>,
}

fn turns(messages: &[Message]) -> impl Iterator<Item = usize> + '_ {
    (1..messages.len()).filter(|&turn| messages[turn].role == "assistant")
}

/// For each of the assistant's turns, the chat that prompts it and the chat that ends with it.
pub fn to_render(messages: &[Message]) -> Vec<Chat> {
    let chat = |end: usize, add_generation_prompt| Chat {
        messages: messages[..end].to_vec(),
        add_generation_prompt,
    };
    turns(messages)
        .flat_map(|turn| [chat(turn, true), chat(turn + 1, false)])
        .collect()
}

/// `texts` are those of [`to_render`]. There is one transcript, unless the template rewrites
/// earlier turns. Then each answer comes with the text that the model would have seen.
pub fn transcripts(messages: &[Message], texts: &[String]) -> Result<Vec<Transcript>> {
    let mut transcripts: Vec<Transcript> = Vec::new();
    for (turn, [before, text]) in turns(messages).zip(texts.as_chunks().0) {
        let common = before.chars().zip(text.chars()).take_while(|(a, b)| a == b);
        let start: usize = common.map(|(c, _)| c.len_utf8()).sum();
        // A prompt may end in more than an answer starts with, such as <think>.
        let has_prompt =
            start == before.len() || text[..start].contains(messages[turn - 1].content.trim());
        ensure!(
            has_prompt && start < text.len(),
            "the model's chat template does not write message {} after its prompt",
            turn + 1
        );
        let earlier = transcripts.pop_if(|earlier| text[..start].starts_with(&earlier.text));
        let mut answers = earlier.map_or(Vec::new(), |earlier| earlier.answers);
        answers.push(start..text.len());
        transcripts.push(Transcript {
            text: text.clone(),
            answers,
        });
    }
    Ok(transcripts)
}
