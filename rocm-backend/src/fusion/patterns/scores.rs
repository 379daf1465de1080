//! What happens to attention's scores between its two matmuls, in any order and any shapes.

use super::decomposed::scaling;
use crate::fusion::graph::{Graph, Op, Placed, View};
use crate::ir::span::collapsed;
use crate::ir::{
    is_pointwise_float, Binary, DType, Kind, Mask, Normalize, Scalar, Size, Symbol, Unary,
};

/// Why ops are not fused.
pub type Reason = &'static str;

/// Between a softmax and either matmul.
const MAX_STEPS: usize = 10;
const HELD: Reason = "a tensor still holds the scores or the weights, or another op reads them";

pub struct Term<'a> {
    pub mask: Mask<&'a View>,
    /// Whether a condition picks the fill where it is zero.
    pub fills_zeros: bool,
}

/// The weights are the softmax of `softcap * tanh(scale * product / softcap)`, after the terms.
pub struct Scores<'a> {
    pub product: &'a Op,
    pub scale: Scalar<Symbol>,
    pub softcap: Option<Scalar<Symbol>>,
    pub terms: Vec<Term<'a>>,
    /// The term whose filled scores get no weight at all, even where all of a row's are filled.
    pub zeroed: Option<usize>,
    /// The places of the ops that attention stands for, and of those that it only reads no more.
    pub absorbed: Vec<usize>,
    pub bypassed: Vec<usize>,
}

/// Whether the view comes from an op that `is_it`, through a few elementwise ops.
fn comes_from(
    graph: &Graph,
    (view, reader): (&View, usize),
    steps: usize,
    is_it: fn(&Op) -> bool,
) -> bool {
    let Some((at, op)) = graph.maker(view, reader).filter(|_| view.is_whole()) else {
        return false;
    };
    let goes_on = matches!(
        op.kind,
        Kind::Copy | Kind::Cast | Kind::Unary(..) | Kind::Binary(_) | Kind::Select
    );
    is_it(op)
        || (goes_on
            && steps > 0
            && (op.inputs.iter()).any(|input| comes_from(graph, (input, at), steps - 1, is_it)))
}

fn is_softmax(op: &Op) -> bool {
    matches!(op.kind, Kind::Normalize(Normalize::Softmax, _))
}

/// Whether the matmul weighs values by a softmax, as attention does.
pub fn has_weights(graph: &Graph, (at, op): Placed) -> bool {
    comes_from(graph, (&op.inputs[0], at), 3, is_softmax)
}

fn is_scalar(view: &View) -> bool {
    collapsed(view).iter().all(|span| span.strides[0] == 0)
}

/// The ops that make the view, latest first, if all its elements are known to be zero.
fn zeros(graph: &Graph, view: &View, reader: usize) -> Option<Vec<usize>> {
    let (at, op) = graph.maker(view, reader)?;
    match op.kind {
        Kind::Fill(bits) => (bits == Scalar::constant(0.)).then(|| vec![at]),
        Kind::Cast => Some([vec![at], zeros(graph, &op.inputs[0], at)?].concat()),
        _ => None,
    }
}

/// The two terms of a sum that is far larger than they are, such as a bias by row and by column.
fn outer_sum<'a>(graph: &'a Graph, view: &View, reader: usize) -> Option<Placed<'a>> {
    let sum = graph.source(view, reader).filter(|_| view.is_whole())?;
    let repeats = |input: &View| input.axes().any(|(size, stride)| size > 1 && stride == 0);
    (matches!(sum.1.kind, Kind::Binary(Binary::Add)) && sum.1.inputs.iter().all(repeats))
        .then_some(sum)
}

struct Walk<'a> {
    graph: &'a Graph<'a>,
    /// The places of the ops that have been passed, latest first.
    passed: Vec<usize>,
    at: usize,
}

impl<'a> Walk<'a> {
    /// Goes back to the op that makes the view, and on past any cast or copy.
    fn back(&mut self, view: &View) -> Result<&'a Op, Reason> {
        view.is_whole()
            .then_some(())
            .ok_or("the scores are read in part, or in another order")?;
        let graph = self.graph;
        graph
            .maker(view, self.at)
            .ok_or("the scores were started before their softmax was known")?;
        let (at, op) = graph.source(view, self.at).ok_or(HELD)?;
        self.passed.push(at);
        self.at = at;
        match op.kind {
            Kind::Cast | Kind::Copy if op.views().all(is_pointwise_float) => {
                self.back(&op.inputs[0])
            }
            _ => Ok(op),
        }
    }

    /// Of two inputs, the one that is the scores and then the other.
    fn scores_among(&self, first: &'a View, second: &'a View) -> [&'a View; 2] {
        let is_product = |op: &Op| matches!(op.kind, Kind::Matmul);
        let are_scores = |view| comes_from(self.graph, (view, self.at), MAX_STEPS, is_product);
        if are_scores(first) || !are_scores(second) {
            [first, second]
        } else {
            [second, first]
        }
    }

    /// Goes back past multiplications by constants, and gives their product.
    fn factor(&mut self, op: &mut &'a Op) -> Result<Scalar<Symbol>, Reason> {
        let mut product = Scalar::constant(1.);
        while let Some(factor) = scaling(op) {
            (product, *op) = (product.times(factor), self.back(&op.inputs[0])?);
        }
        Ok(product)
    }
}

impl<'a> Scores<'a> {
    /// Of the matmul `weigh`, whose left operand comes from a softmax.
    pub fn find(graph: &'a Graph, (at, weigh): Placed<'a>) -> Result<Self, Reason> {
        let mut walk = Walk {
            graph,
            passed: Vec::new(),
            at,
        };
        let (mut op, mut zeroing, mut bypassed) = (walk.back(&weigh.inputs[0])?, None, Vec::new());
        if let (Kind::Select, [condition, yes, no]) = (op.kind, &op.inputs[..]) {
            bypassed = zeros(graph, yes, walk.at)
                .ok_or("weights are replaced, and not by a known zero")?;
            (zeroing, op) = (Some(condition), walk.back(no)?);
        }
        is_softmax(op)
            .then_some(())
            .ok_or("the weights are changed after the softmax")?;
        let keys = |view: &View| view.dims.last().copied();
        (keys(&op.output) == keys(&weigh.inputs[0]))
            .then_some(())
            .ok_or("the softmax is not over the keys")?;

        let (mut op, mut terms, mut sums) = (walk.back(&op.inputs[0])?, Vec::new(), Vec::new());
        let added = |values| Term {
            mask: Mask { values, fill: None },
            fills_zeros: false,
        };
        loop {
            let scores = match (op.kind, &op.inputs[..]) {
                (Kind::Binary(Binary::Add), [first, second]) => {
                    let [scores, addend] = walk.scores_among(first, second);
                    match outer_sum(graph, addend, walk.at) {
                        Some((at, sum)) => {
                            sums.push(at);
                            terms.extend(sum.inputs.iter().map(added));
                        }
                        None => terms.push(added(addend)),
                    }
                    scores
                }
                (Kind::Select, [values, yes, no]) => {
                    let [scores, fill] = walk.scores_among(no, yes);
                    is_scalar(fill)
                        .then_some(())
                        .ok_or("scores are replaced by more than one value")?;
                    terms.push(Term {
                        mask: Mask {
                            values,
                            fill: Some(fill),
                        },
                        fills_zeros: std::ptr::eq(fill, no),
                    });
                    scores
                }
                _ => break,
            };
            op = walk.back(scores)?;
        }
        terms.reverse();

        let (mut scale, mut softcap) = (walk.factor(&mut op)?, None);
        if let Kind::Unary(Unary::Tanh, _) = op.kind {
            op = walk.back(&op.inputs[0])?;
            (softcap, scale) = (Some(scale), scale.times(walk.factor(&mut op)?));
        }
        let is_product =
            matches!(op.kind, Kind::Matmul) && keys(&op.output) == keys(&weigh.inputs[0]);
        is_product
            .then_some(())
            .ok_or("the scores pass through other ops than scales, a soft cap, and then masks")?;
        let hides_alike = |condition: &View| {
            let is_it = |term: &Term| term.mask.values == condition && !term.fills_zeros;
            terms
                .iter()
                .position(is_it)
                .filter(|_| condition.dtype == DType::U8)
        };
        let zeroed = zeroing.map(|condition| {
            hides_alike(condition).ok_or("weights are zeroed where scores were not hidden")
        });
        Ok(Self {
            product: op,
            scale,
            softcap,
            zeroed: zeroed.transpose()?,
            terms,
            absorbed: [walk.passed, sums].concat(),
            bypassed,
        })
    }

    /// The ways in which its ops see the rows of scores as batch, head and query.
    pub fn shapes(&self) -> Vec<[Symbol; 3]> {
        let of = |view: &View| {
            let mut outer = view.dims.iter().rev().skip(1).copied();
            let [queries, heads] = [(); 2].map(|()| outer.next().unwrap_or(Symbol::ONE));
            [
                outer.fold(Symbol::ONE, |batch, size| batch * size),
                heads,
                queries,
            ]
        };
        let views = [&self.product.output]
            .into_iter()
            .chain(self.terms.iter().map(|term| term.mask.values));
        let has_keys = |view: &&View| view.dims.last() == self.product.output.dims.last();
        views.filter(has_keys).map(of).collect()
    }
}
