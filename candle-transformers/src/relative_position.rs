//! T5's buckets of distances between a query and a key.

use candle::{bail, Device, Result, Tensor};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Buckets {
    pub count: usize,
    pub max_distance: usize,
    /// An encoder gives half its buckets to later keys. A decoder sees none of those.
    pub is_bidirectional: bool,
}

impl Buckets {
    /// A row for each query. The queries are the last of the keys' positions.
    pub fn table(&self, queries: usize, keys: usize, device: &Device) -> Result<Tensor> {
        let each_way = self.count / if self.is_bidirectional { 2 } else { 1 };
        let exact = each_way / 2;
        if exact == 0 || queries > keys {
            bail!(
                "relative_attention_num_buckets is {}, which is too few",
                self.count
            )
        }
        // Near keys have a bucket each, and the rest share ones that grow geometrically.
        let span = (self.max_distance as f64 / exact as f64).ln() as f32;
        let of_distance = |distance: usize| match distance < exact {
            true => distance,
            false => {
                let share = (distance as f32 / exact as f32).ln() / span;
                let beyond = (share * (each_way - exact) as f32) as usize;
                exact + beyond.min(each_way - exact - 1)
            }
        };
        let bucket = |query: usize, key: usize| match key > query && self.is_bidirectional {
            true => each_way + of_distance(key - query),
            false => of_distance(query.saturating_sub(key)),
        };
        let rows = (keys - queries..keys).flat_map(|q| (0..keys).map(move |k| bucket(q, k) as u32));
        Tensor::from_vec(rows.collect(), (queries, keys), device)
    }
}
