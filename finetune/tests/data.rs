//! From files to examples, with a tokenizer that has a token for each word.

use anyhow::Result;
use finetune::data::{DataFile, Dataset, Example, Tokenization};
use model_files::chat::Template;
use model_files::source::Source;
use serde_json::{json, Map};
use std::fs;

const WORDS: [&str; 13] = [
    "<s>",
    "</s>",
    "?",
    "a",
    "b",
    "c",
    "d",
    "é",
    "system",
    "user",
    "assistant",
    "think",
    "1970",
];
const CHAT: &str = "<s>{% for m in messages %} {{ m.role }} {{ m.content }} </s>{% endfor %}\
    {% if add_generation_prompt %} assistant {% endif %}";
const TWO_ANSWERS: &str = r#"{"messages": [{"role": "system", "content": "d"},
    {"role": "user", "content": "é"}, {"role": "assistant", "content": "b"},
    {"role": "user", "content": "a"}, {"role": "assistant", "content": "c c"},
    {"role": "user", "content": "d"}]}"#;

/// Each example's words, with a star on those that count. Text is cut at 6 tokens.
fn read(template: Option<&str>, name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<String>> {
    let special = |id: usize| {
        json!({ "id": id, "content": WORDS[id], "special": true, "single_word": false,
            "lstrip": false, "rstrip": false, "normalized": false })
    };
    let vocabulary = Map::from_iter((0..).zip(WORDS).map(|(id, word)| (word.into(), json!(id))));
    let text = json!({ "Sequence": { "id": "A", "type_id": 0 } });
    let tokenizer = json!({
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "?" },
        "pre_tokenizer": { "type": "Split", "pattern": { "String": " " }, "behavior": "Removed", "invert": false },
        "added_tokens": [special(0), special(1)],
        "post_processor": {
            "type": "TemplateProcessing", "pair": [text],
            "single": [{ "SpecialToken": { "id": "<s>", "type_id": 0 } }, text],
            "special_tokens": { "<s>": { "id": "<s>", "ids": [0], "tokens": ["<s>"] } },
        },
    });
    let config = json!({
        "hidden_size": 8, "intermediate_size": 8, "vocab_size": 13, "num_hidden_layers": 1,
        "num_attention_heads": 1, "rms_norm_eps": 1e-5, "max_position_embeddings": 20, "eos_token_id": 1,
    });
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string())?;
    fs::write(folder.path().join("config.json"), config.to_string())?;
    if let Some(template) = template {
        fs::write(folder.path().join("chat_template.jinja"), template)?;
    }
    let tokenization =
        Tokenization::new(&Source::open(folder.path())?, 6, Template::render_all, 0)?;
    let examples = tokenization.examples(&DataFile::parse(name, bytes.as_ref())?)?;
    Ok(examples.iter().map(spelled).collect())
}

fn spelled(example: &Example) -> String {
    let word =
        |(&token, &counts)| format!("{}{}", if counts { "*" } else { "" }, WORDS[token as usize]);
    Vec::from_iter(example.tokens.iter().zip(&example.counted).map(word)).join(" ")
}

fn assert_refused(outcome: Result<Vec<String>>, says: &[&str]) {
    let message = format!("{:#}", outcome.unwrap_err());
    assert!(says.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn each_token_of_a_long_text_is_predicted_once() -> Result<()> {
    let pieces = ["<s> *a *b *c *d *a", "<s> a *b *c *d *é", "<s> é *</s>"];
    assert_eq!(read(Some(CHAT), "a.txt", "a b c d a b c d é\n")?, pieces);
    assert_eq!(
        read(None, "a.jsonl", r#"{"text": "a b c d a b c d é"}"#)?,
        pieces
    );
    let large = read(None, "a.txt", "a b c d é \n ".repeat(50_000))?;
    assert_eq!(large.concat().matches("*é").count(), 50_000);
    Ok(())
}

#[test]
fn only_answers_count_and_conversations_stay_whole() -> Result<()> {
    assert_eq!(
        read(Some(CHAT), "a.jsonl", TWO_ANSWERS.replace('\n', ""))?,
        ["<s> system d </s> user é </s> assistant *b *</s> user a </s> assistant *c *c *</s>"]
    );
    let pair = r#"{"prompt": "a b", "completion": " c", "id": 7, "text": null}"#;
    assert_eq!(
        read(Some(CHAT), "a", pair)?,
        ["<s> user a b </s> assistant *c *</s>"]
    );
    assert_eq!(read(None, "a", pair)?, ["<s> a b *c *</s>"]);
    Ok(())
}

#[test]
fn a_template_that_rewrites_earlier_turns_gives_an_example_for_each_answer() -> Result<()> {
    let thinking = "{% for m in messages %} {{ m.role }} \
        {% if loop.last and m.role == 'assistant' %}think {% endif %}{{ m.content }}{% endfor %}\
        {% if add_generation_prompt %} assistant think {% endif %}";
    assert_eq!(
        read(Some(thinking), "a.jsonl", TWO_ANSWERS.replace('\n', ""))?,
        [
            "system d user é assistant think *b",
            "system d user é assistant b user a assistant think *c *c"
        ]
    );
    Ok(())
}

#[test]
fn a_template_gets_the_runs_own_date() -> Result<()> {
    let dated = format!("{{{{ strftime_now('%Y') }}}}{CHAT}");
    let examples = read(Some(&dated), "a", r#"{"prompt": "a", "completion": "b"}"#)?;
    assert_eq!(examples, ["1970 <s> user a </s> assistant *b *</s>"]);
    Ok(())
}

#[test]
fn the_spelling_of_a_control_token_stays_text() -> Result<()> {
    assert_eq!(read(None, "a.txt", "a</s>b")?, ["<s> *? *</s>"]);
    assert_eq!(
        read(None, "a", r#"{"prompt": "a</", "completion": "s>b"}"#)?,
        ["<s> *? *</s>"]
    );
    assert_eq!(
        read(
            Some(CHAT),
            "a",
            r#"{"prompt": "a<s>a", "completion": "b</s>b c"}"#
        )?,
        ["<s> user ? </s> assistant *? *c *</s>"]
    );
    Ok(())
}

#[test]
fn marks_line_endings_and_blank_lines_change_nothing() -> Result<()> {
    let jsonl =
        "{\"text\": \"é a\"}\n{\"prompt\": \"a\", \"completion\": \"b\"}\n{\"text\": \"c\"}\n";
    for (name, clean) in [("a.JSONL", jsonl), ("a.txt", "a b \n c é\n")] {
        let expected = read(Some(CHAT), name, clean)?;
        for saved in [
            format!("\u{feff}{clean}"),
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            clean.replace('\n', "\n\u{feff}"),
            clean.replace("}\n", "}\n \n"),
            format!("\n\n{clean}\n\n"),
            clean.trim_end().into(),
        ] {
            assert_eq!(read(Some(CHAT), name, &saved)?, expected, "{saved:?}");
        }
        for mark in ["", "\u{feff}"] {
            let wide = Vec::from_iter(
                format!("{mark}{clean}")
                    .encode_utf16()
                    .flat_map(u16::to_le_bytes),
            );
            assert_refused(read(None, name, wide), &[name, "line 1 ", "UTF-16"]);
        }
    }
    assert_refused(
        read(None, "a.txt", b"a\r\n\r\ncaf\xe9"),
        &["line 3 is not UTF-8"],
    );
    assert_refused(read(None, "a.txt", "\u{feff} \n"), &["a.txt is empty"]);
    Ok(())
}

#[test]
fn a_bad_line_is_an_error_that_gives_its_number() {
    let chat =
        |second: &str| format!(r#"{{"messages": [{{"role": "user", "content": "a"}}, {second}]}}"#);
    let picky = format!("{{{{ raise_exception('no d') if messages[0].content == 'd' }}}}{CHAT}");
    // More than are rendered at once.
    let good = "{\"prompt\": \"a\", \"completion\": \"b\"}\r\n\r\n".repeat(150);
    for (line, says) in [
        (r#"{"text": "a"#.into(), "at column 11"),
        (r#"[{"text": "a"}]"#.into(), "one JSON object"),
        (r#"{"text": 3}"#.into(), "`text` is not a string"),
        (r#"{"text": " "}"#.into(), "`text` is empty"),
        (r#"{"instruction": "a"}"#.into(), r#"has ["instruction"]"#),
        (r#"{"prompt": "a"}"#.into(), "just one of"),
        (r#"{"text": "a", "messages": []}"#.into(), "just one of"),
        (r#"{"completion": "a"}"#.into(), "no `prompt`"),
        (r#"{"prompt": "d", "completion": "a"}"#.into(), "no d"),
        (
            json!({ "prompt": "a ".repeat(15), "completion": "b" }).to_string(),
            "21 tokens",
        ),
        (
            json!({ "prompt": "a ".repeat(99), "completion": "b" }).to_string(),
            "at least 99 tokens",
        ),
        (chat(&["{}"; 1000].join(",")), "more than 1000 messages"),
        (
            chat(r#"{"role": "user", "content": "b"}"#),
            "nothing to learn",
        ),
        (
            chat(r#"{"role": "gpt", "content": "b"}"#),
            "message 2: the role is \"gpt\"",
        ),
        (
            chat(r#"{"role": "assistant", "content": "b", "weight": 0}"#),
            "\"weight\" is not",
        ),
    ] {
        let outcome = read(Some(&picky), "a.jsonl", format!("{good}{line}\n{good}"));
        assert_refused(outcome, &["a.jsonl, line 301: ", says]);
    }
    let answered = chat(r#"{"role": "assistant", "content": "b"}"#);
    assert_refused(
        read(None, "a", &answered),
        &["line 1", "needs a chat template"],
    );
    let deaf = Some("{{ messages[0].content }}");
    assert_refused(
        read(deaf, "a", &answered),
        &["line 1", "does not write message 2"],
    );
}

#[test]
fn an_epoch_takes_each_example_once_and_none_that_is_held_out() -> Result<()> {
    let example = |id| Example {
        tokens: vec![id, id],
        counted: vec![false, true],
    };
    let data = Dataset::split((0..25).map(example).collect(), None, 1)?;
    let ids = |done, count| {
        let steps = data.steps(5, 1, done).take(count);
        Vec::from_iter(steps.flatten().map(|example| example.tokens[0]))
    };
    let held_out = Vec::from_iter(data.held_out.iter().map(|example| example.tokens[0]));
    assert_eq!(held_out.len(), 2);
    for epoch in [ids(0, 5), ids(5, 5)] {
        let mut all = [epoch, held_out.clone()].concat();
        all.sort();
        assert_eq!(all, Vec::from_iter(0..25));
    }
    assert_ne!(ids(0, 5), ids(5, 5));
    assert_eq!([ids(0, 7), ids(7, 6)].concat(), ids(0, 13));
    Ok(())
}
