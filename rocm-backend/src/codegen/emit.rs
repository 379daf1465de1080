//! A program as statements of HIP: one for each op, after all the loads.

use super::arguments::Arguments;
use super::node;
use super::program::{Node, Program};
use super::route::Route;
use crate::arch::Target;
use crate::ir::span::collapsed;
use crate::ir::{Action, Expr, Kind, Reduction, Size, Storage, View};
use crate::lower::{vectors_of, RowOrder, Vectors};
use std::fmt::Write;

/// Where a program's statements stand, which says what `block` or `position` is in scope.
#[derive(Clone, Copy)]
pub enum Setting<B> {
    /// The blocks share out the rows.
    Alone,
    /// Every block does the one row, and the first stores the results.
    Prologue,
    /// A thread takes one position, and has this buffer's element as `value`.
    Tail(B),
}

pub struct Emitter<'a, B: Storage> {
    program: &'a Program<'a, B>,
    setting: Setting<B>,
    arguments: &'a mut Arguments<B>,
    target: &'a Target,
    /// Each kind of row that has been declared: whether it is uniform, and its length.
    rows: Vec<(bool, B::Size)>,
    /// The declarations and the loads from global memory, and then the rest.
    pub head: String,
    pub body: String,
    loads: usize,
    /// Whether shared memory has been written since the last barrier.
    needs_barrier: bool,
}

impl<'a, N: Size, B: Storage<Size = N>> Emitter<'a, B> {
    /// `is_stored` says whether anything outside the kernel can see a buffer.
    pub fn run(
        (program, setting): (&'a Program<'a, B>, Setting<B>),
        is_stored: &dyn Fn(B) -> bool,
        arguments: &'a mut Arguments<B>,
        target: &'a Target,
    ) -> Self {
        let mut emitter = Self {
            program,
            setting,
            arguments,
            target,
            rows: Vec::new(),
            head: String::new(),
            body: String::new(),
            loads: 0,
            needs_barrier: false,
        };
        emitter.find_row();
        for (at, node) in program.nodes.iter().enumerate() {
            let value = emitter.compute(node);
            let _ = writeln!(emitter.body, "auto v{at} = {value};");
            if program.shared_start(&node.op.output).is_some() {
                emitter.store(at, Route::Shared);
                emitter.needs_barrier = true;
            }
            if is_stored(node.op.output.buffer) {
                emitter.store(at, Route::Memory);
            }
        }
        emitter
    }

    /// A team past the last row does that one again, and stores nothing.
    fn find_row(&mut self) {
        let (program, lanes) = (self.program, self.program.order.lanes);
        let first = match self.setting {
            Setting::Tail(_) => return,
            Setting::Alone => "block",
            Setting::Prologue => "0",
        };
        let rows = self.arguments.number(match program.is_flat {
            true => program.blocks(self.target),
            false => program.rows,
        });
        let _ = writeln!(
            self.head,
            "u32 team = thread_index() / {lanes}, row = {first} * {} + team;\n\
             bool is_real = row < {rows}, leads = thread_index() % {lanes} == 0;\n\
             row = least(row, {rows} - 1);",
            program.teams()
        );
    }

    /// The name of the `Row` for this length.
    pub fn row(&mut self, is_uniform: bool, columns: N) -> String {
        let is_it = |known: &(bool, N)| known.0 == is_uniform && known.1 == columns;
        let at = self.rows.iter().position(is_it).unwrap_or(self.rows.len());
        if at < self.rows.len() {
            return format!("r{at}");
        }
        self.rows.push((is_uniform, columns));
        let RowOrder { lanes, width } = self.program.order;
        let row = if is_uniform { "0" } else { "row" };
        let declaration = match self.setting {
            Setting::Tail(_) => "Row<1, 1, 1>{position, 1}".into(),
            _ if columns == 1 => format!("Row<1, 1, 1>{{{row}, 1}}"),
            _ => {
                let held = self.program.held(columns, self.target);
                let (length, tile) = (self.arguments.number(columns), lanes * width * held);
                let extent = match self.program.is_flat {
                    true => format!("row * {tile}, least({tile}u, {length} - row * {tile})"),
                    false => format!("{row} * {length}, {length}"),
                };
                format!("Row<{lanes}, {width}, {held}>{{{extent}}}")
            }
        };
        let _ = writeln!(self.head, "auto r{at} = {declaration};");
        format!("r{at}")
    }

    /// The view as a `Tensor`, in global or in shared memory.
    fn tensor(&mut self, view: &View<B>, route: Route) -> String {
        let (mut offset, mut spans) = (String::new(), collapsed(view));
        let data = match self
            .program
            .shared_start(view)
            .filter(|_| route == Route::Shared)
        {
            None => self.arguments.address(view),
            Some(start) => {
                let _ = write!(offset, " + {}", self.arguments.number(view.offset));
                if !self.program.is_uniform(view) {
                    let pitch = self.arguments.number(self.program.shared_pitch(view));
                    let _ = write!(offset, " - row * {pitch}");
                }
                let [pitch, start] =
                    [self.program.team_bytes, start].map(|n| self.arguments.number(n));
                format!(
                    "shared_at<u8>(team * {pitch} + {start}{})",
                    self.after_staged()
                )
            }
        };
        let mut coordinates = String::new();
        while let Some(span) = spans.pop() {
            let coordinate = match spans.is_empty() {
                true => "at".into(),
                false => format!("divmod(at, {})", self.arguments.divisor(span.size)),
            };
            let _ = match span.strides[0] {
                stride if stride == 0 => write!(coordinates, "(void){coordinate}; "),
                stride if stride == 1 => write!(coordinates, "sum += {coordinate}; "),
                stride => write!(
                    coordinates,
                    "sum += {coordinate} * {}; ",
                    self.arguments.number(stride)
                ),
            };
        }
        let dtype = view.dtype.name();
        format!("tensor<{dtype}>({data}, [&](u32 at) {{ u32 sum = 0{offset}; {coordinates}return sum; }})")
    }

    /// A prologue's shared memory follows the row that it stages.
    fn after_staged(&self) -> &'static str {
        match self.setting {
            Setting::Prologue => " + staged_bytes",
            _ => "",
        }
    }

    fn spacing(&self, view: &View<B>, route: Route, columns: N) -> &'static str {
        let width = self.program.order.width;
        let is_single = matches!(self.setting, Setting::Tail(_)) || width == 1 || columns == 1;
        let is_aligned =
            || route != Route::Shared || self.program.shared_pitch(view).is_multiple_of(width);
        match (!is_single && is_aligned())
            .then(|| vectors_of(view, width))
            .flatten()
        {
            Some(Vectors::Whole) => "Spacing::Adjacent",
            Some(Vectors::Splat) => "Spacing::Same",
            None => "Spacing::Apart",
        }
    }

    /// The text for an input: a `Tensor` if the op reads anywhere in it, and otherwise a value.
    fn input(&mut self, node: &Node<B>, input: usize) -> String {
        let (view, route) = (&node::operand(node.op, input), node.routes[input]);
        let row = self.row(node.is_uniform, node.columns);
        match (route, self.setting) {
            (Route::Registers(from), _) => return format!("v{from}"),
            (Route::Scalar(from), _) => return format!("{row}.splat(v{from}[0][0])"),
            (_, Setting::Tail(product)) if product == view.buffer => {
                return format!("scalar<{}>(value)", view.dtype.name())
            }
            (Route::Shared, _) if std::mem::take(&mut self.needs_barrier) => {
                self.body += "barrier();\n"
            }
            _ => {}
        }
        let tensor = self.tensor(view, route);
        if node::reads_anywhere(node.op, input) {
            return tensor;
        }
        let load = format!(
            "{row}.load<{}>({tensor})",
            self.spacing(view, route, node.columns)
        );
        if route == Route::Shared {
            return load;
        }
        self.loads += 1;
        let _ = writeln!(self.head, "auto x{} = {load};", self.loads);
        format!("x{}", self.loads)
    }

    fn compute(&mut self, node: &Node<B>) -> String {
        let inputs = Vec::from_iter((0..node.routes.len()).map(|input| self.input(node, input)));
        let (op, all) = (node.op, inputs.join(", "));
        let (row, dtype) = (
            self.row(node.is_uniform, node.columns),
            op.output.dtype.name(),
        );
        match op.kind {
            Kind::Fill(bits) => {
                format!(
                    "{row}.splat(from_scalar<{dtype}>({}))",
                    self.arguments.scalar(bits)
                )
            }
            Kind::Cast => format!("cast<{dtype}>({all})"),
            Kind::Unary(op, scalars) => self.action(Action::Unary(op, scalars), all, dtype, None),
            Kind::Binary(op) => format!("binary<Binary::{op:?}>({all})"),
            Kind::Compare(op) => format!("compare<Compare::{op:?}>({all})"),
            Kind::Select => format!("select({all})"),
            Kind::Pointwise(expr) => self.expr(&expr, inputs),
            Kind::Reduce(reduction) => {
                let (op, field) = match reduction {
                    Reduction::Sum => ("Sum", "sum"),
                    Reduction::Min => ("Min", "value"),
                    Reduction::Max => ("Max", "value"),
                    Reduction::ArgMin => ("Min", "position"),
                    Reduction::ArgMax => ("Max", "position"),
                };
                format!("scalar<{dtype}>({row}.reduce<Reduce::{op}>({all}).{field})")
            }
            Kind::Normalize(norm, epsilon) | Kind::NormalizeBackward(norm, epsilon) => {
                let epsilon = self.arguments.scalar(epsilon);
                let pass = match op.kind {
                    Kind::Normalize(..) => "normalize",
                    _ => "normalize_backward",
                };
                format!("{row}.{pass}<Normalize::{norm:?}>(from_scalar<f32>({epsilon}), {all})")
            }
            Kind::Rope(pairs) => {
                let half = self.arguments.divisor(op.inputs[1].dims[3]);
                format!("{row}.rope<Rope::{pairs:?}>({all}, {half})")
            }
            Kind::ArgSort { descending } => format!("{row}.ranks<{descending}>({all})"),
            Kind::Index { dim, .. } => {
                let length = self.arguments.number(op.inputs[0].dims[dim]);
                let number = if node.is_uniform { "0" } else { "row" };
                format!("{row}.gather({all}, {number} * {length})")
            }
            _ => all,
        }
    }

    fn expr(&mut self, expr: &Expr<N>, inputs: Vec<String>) -> String {
        let mut inputs = inputs.into_iter();
        let first = inputs.next().unwrap_or_default();
        expr.steps().iter().fold(first, |value, &(action, dtype)| {
            let takes_input = matches!(action, Action::Binary(_) | Action::Swapped(_));
            let other = takes_input.then(|| inputs.next()).flatten();
            self.action(action, value, dtype.name(), other)
        })
    }

    fn action(&mut self, action: Action<N>, x: String, dtype: &str, y: Option<String>) -> String {
        let y = y.unwrap_or_default();
        match action {
            Action::Cast => format!("cast<{dtype}>({x})"),
            Action::Unary(op, scalars) => {
                let [first, second] = scalars.map(|scalar| self.arguments.scalar(scalar));
                format!("unary<Unary::{op:?}>({x}, {first}, {second})")
            }
            Action::Binary(op) => format!("binary<Binary::{op:?}>({x}, {y})"),
            Action::Swapped(op) => format!("binary<Binary::{op:?}>({y}, {x})"),
        }
    }

    fn store(&mut self, at: usize, route: Route) {
        let node = &self.program.nodes[at];
        let (kind, view) = (node.op.kind, &node.op.output);
        let columns = match kind {
            Kind::Reduce(_) => N::ONE,
            _ => node.columns,
        };
        let mut conditions = vec!["true"];
        if !matches!(self.setting, Setting::Tail(_)) {
            let is_global = route == Route::Memory;
            let is_repeated = matches!(self.setting, Setting::Prologue);
            conditions.extend((columns == 1).then_some("leads"));
            conditions.extend(is_global.then_some("is_real"));
            conditions.extend((is_global && node.is_uniform).then_some("row == 0"));
            conditions.extend((is_global && is_repeated).then_some("block == 0"));
        }
        let (row, tensor) = (self.row(node.is_uniform, columns), self.tensor(view, route));
        let store = match kind {
            Kind::ArgSort { .. } => "store_order".into(),
            _ => format!("store<{}>", self.spacing(view, route, columns)),
        };
        let condition = conditions.join(" && ");
        let _ = writeln!(
            self.body,
            "if ({condition}) {row}.{store}({tensor}, v{at});"
        );
    }
}
