//! Turns what the user typed into the tokens that the model expects.

use anyhow::{anyhow, Context, Result};
use minijinja::{context, Environment, Error, ErrorKind};
use serde_json::Value;
use tokenizers::Tokenizer;

/// The prompt as a user's turn if the model has a chat template, else as text to continue.
/// `config` has the form of `tokenizer_config.json`.
pub fn prompt_tokens(config: &Value, tokenizer: &Tokenizer, prompt: &str) -> Result<Vec<u32>> {
    let encoding = match template(config) {
        // A template writes the special tokens itself.
        Some(template) => tokenizer.encode(render(template, config, prompt)?, false),
        None => tokenizer.encode(prompt, true),
    };
    Ok(encoding.map_err(|error| anyhow!(error))?.get_ids().to_vec())
}

/// The configuration holds one template, or a list of named ones.
pub(crate) fn template(config: &Value) -> Option<&str> {
    match &config["chat_template"] {
        Value::Array(named) => named.iter().find(|t| t["name"] == "default")?["template"].as_str(),
        single => single.as_str(),
    }
}

fn render(template: &str, config: &Value, prompt: &str) -> Result<String> {
    // Templates are written for Python's Jinja as `transformers` sets it up.
    let mut jinja = Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    let token = |name: &str| {
        let text = config[name].get("content").unwrap_or(&config[name]);
        text.as_str().unwrap_or_default()
    };
    let variables = context! {
        messages => [context! { role => "user", content => prompt }],
        add_generation_prompt => true,
        bos_token => token("bos_token"),
        eos_token => token("eos_token"),
    };
    let text = jinja.render_str(template, variables);
    text.context("cannot apply the model's chat template")
}

#[cfg(test)]
mod tests {
    use super::{render, template};
    use serde_json::json;

    #[test]
    fn a_python_style_template_gets_the_turn_and_the_special_tokens() {
        let config = json!({ "bos_token": { "content": "<s>" }, "eos_token": "</s>" });
        let source = "{{ bos_token }}{% for m in messages %}\n\
            {{ m.role }}: {{ m['content'].strip() }}{{ eos_token }}{% endfor %}\n\
            {% if add_generation_prompt %}assistant:{% endif %}";
        let text = render(source, &config, " a <b> ").unwrap();
        assert_eq!(text, "<s>user: a <b></s>assistant:");
    }

    #[test]
    fn a_template_that_refuses_gives_its_reason() {
        let error = render("{{ raise_exception('no system turn') }}", &json!({}), "hi");
        assert!(format!("{:#}", error.unwrap_err()).contains("no system turn"));
    }

    #[test]
    fn the_template_is_the_only_or_the_default_one() {
        let named = json!({ "chat_template": [
            { "name": "tool_use", "template": "a" },
            { "name": "default", "template": "b" },
        ]});
        assert_eq!(template(&named), Some("b"));
        assert_eq!(template(&json!({ "chat_template": "c" })), Some("c"));
        assert_eq!(template(&json!(null)), None);
    }
}
