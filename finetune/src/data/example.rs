//! What the model reads at once.

#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
pub struct Example {
    pub tokens: Vec<u32>,
    /// For each token, whether its prediction counts in the loss. Nothing predicts the first.
    pub counted: Vec<bool>,
}

impl Example {
    /// Each position whose next token counts, and that token.
    pub fn targets(&self) -> impl Iterator<Item = (usize, u32)> + '_ {
        let next = self.tokens.iter().zip(&self.counted).skip(1).enumerate();
        next.filter_map(|(position, (&token, &counts))| counts.then_some((position, token)))
    }
}
