//! Collectives on tensors, through RCCL.

use super::dtype;
use super::held::Held;
use super::rccl_reduction::Reduction;
use super::storage::RocmStorage;
use crate::autograd::without_gradient;
use crate::shape::Dim;
use crate::{bail, DType, Device, Error, Result, Shape, Storage, Tensor};
use rocm_backend::{Collective, Part, ReduceOp, Rendezvous};
use std::time::Duration;

/// One *rank* of a group of GPUs, which exchange tensors through RCCL.
///
/// All the ranks must call the same collectives in the same order, with the same shape and type. A
/// call puts its work on the GPU's stream and returns, unless the GPU is 64 collectives behind.
/// Reading its result fails if the ranks disagreed, if one of them did not come within the timeout,
/// or if any rank's input had failed. Only the last of those leaves the communicator usable.
///
/// Inputs may have any layout, and are not changed. No gradient passes through a collective, so
/// `backward` fails if it meets one. Dropping a communicator waits for its own collectives.
///
/// ```no_run
/// use candle_core::rocm_backend::{Communicator, ReduceOp};
/// use candle_core::Tensor;
///
/// let ranks = Communicator::from_env()?;
/// let own = Tensor::new(&[ranks.rank() as f32], ranks.device())?;
/// println!("{}", ranks.all_reduce(&own, ReduceOp::Sum)?);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub struct Communicator {
    backend: rocm_backend::Communicator,
    device: Device,
}

/// A call whose arguments are in order.
struct Exchange {
    collective: Collective,
    /// Beside the name, all that the ranks must agree on.
    details: String,
    /// Contiguous.
    input: Option<Tensor>,
    output: (DType, Vec<usize>),
}

fn describe(dtype: DType, dims: &[usize]) -> String {
    format!("{} {dims:?}", dtype.as_str())
}

/// Stands for any collective of all the ranks, until its arguments have been checked.
const OF_ALL: Collective = Collective::AllGather;

impl Communicator {
    /// A rank for each device, in their order, for threads of this process. Each must be on a GPU
    /// of its own.
    pub fn for_devices(devices: &[Device]) -> Result<Vec<Self>> {
        let gpus = devices.iter().map(|it| Ok(it.as_rocm_device()?.backend()));
        let ranks = rocm_backend::Communicator::for_devices(&gpus.collect::<Result<Vec<_>>>()?)?;
        let ranks = ranks.into_iter().zip(devices.iter().cloned());
        Ok(Vec::from_iter(
            ranks.map(|(backend, device)| Self { backend, device }),
        ))
    }

    /// This process's rank, from the variables that `torchrun` sets: `RANK`, `WORLD_SIZE`,
    /// `MASTER_ADDR` and `MASTER_PORT`. `LOCAL_RANK` chooses the GPU, with discrete ones first.
    pub fn from_env() -> Result<Self> {
        let rendezvous = Rendezvous::from_env()?;
        let device = Device::new_rocm(rocm_backend::probe::ordinal_of_local_rank()?)?;
        Self::join(&device, &rendezvous)
    }

    /// Waits until all the ranks have joined.
    pub fn join(device: &Device, rendezvous: &Rendezvous) -> Result<Self> {
        let gpu = device.as_rocm_device()?.backend();
        Ok(Self {
            backend: rocm_backend::Communicator::join(gpu, rendezvous)?,
            device: device.clone(),
        })
    }

    /// From 0.
    pub fn rank(&self) -> usize {
        self.backend.rank()
    }

    /// The number of ranks.
    pub fn world_size(&self) -> usize {
        self.backend.world_size()
    }

    /// Where this rank's tensors must be.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// How long a collective may take from when the one before it is done. It starts as
    /// `CANDLE_ROCM_RCCL_TIMEOUT`, or 10 minutes.
    pub fn set_timeout(&self, timeout: Duration) {
        self.backend.set_timeout(timeout)
    }

    /// Breaks the communicator, so that every rank gets an error with this cause. Call it when this
    /// rank cannot go on with its share of the work.
    pub fn abort(&self, cause: &str) {
        self.backend.abort(cause)
    }

    /// Combines the ranks' tensors element by element, and gives each rank the result.
    pub fn all_reduce(&self, tensor: &Tensor, op: ReduceOp) -> Result<Tensor> {
        const NAME: &str = "all_reduce";
        let reduction = Reduction::new(op, tensor.dtype(), NAME);
        let reduction = reduction.inspect_err(|error| self.refuse(OF_ALL, error))?;
        let result = self.exchange(NAME, OF_ALL, || {
            Ok(Exchange {
                collective: Collective::AllReduce(op, reduction.element),
                details: format!("{op:?}, {}", describe(tensor.dtype(), tensor.dims())),
                input: Some(reduction.encode(&self.own(tensor, NAME)?)?),
                output: (reduction.wide, reduction.dims(tensor.dims())),
            })
        })?;
        Ok(without_gradient(NAME, reduction.decode(result)?, &[tensor]))
    }

    /// Gives each rank all the ranks' tensors, joined along `dim` in the order of the ranks.
    pub fn all_gather(&self, tensor: &Tensor, dim: impl Dim) -> Result<Tensor> {
        const NAME: &str = "all_gather";
        let (size, mut along) = (self.world_size(), 0);
        let stacked = self.exchange(NAME, OF_ALL, || {
            along = dim.to_index(tensor.shape(), NAME)?;
            Ok(Exchange {
                collective: Collective::AllGather,
                details: format!("dim {along}, {}", describe(tensor.dtype(), tensor.dims())),
                input: Some(self.own(tensor, NAME)?.contiguous()?),
                output: (tensor.dtype(), [&[size], tensor.dims()].concat()),
            })
        })?;
        let mut order = Vec::from_iter(0..stacked.rank());
        order[..=along].rotate_left(1);
        let result = stacked.permute(order)?.flatten(along, along + 1)?;
        Ok(without_gradient(NAME, result, &[tensor]))
    }

    /// Combines the ranks' tensors, cuts the result into equal parts along `dim`, and gives each rank
    /// its own part.
    pub fn reduce_scatter(&self, tensor: &Tensor, dim: impl Dim, op: ReduceOp) -> Result<Tensor> {
        const NAME: &str = "reduce_scatter";
        let reduction = Reduction::new(op, tensor.dtype(), NAME);
        let reduction = reduction.inspect_err(|error| self.refuse(OF_ALL, error))?;
        let result = self.exchange(NAME, OF_ALL, || {
            let (size, along) = (self.world_size(), dim.to_index(tensor.shape(), NAME)?);
            let mut part = tensor.dims().to_vec();
            if !part[along].is_multiple_of(size) {
                bail!("{NAME}: dim {along} of {part:?} is not a multiple of the {size} ranks")
            }
            part[along] /= size;
            let split = [&part[..along], &[size], &part[along..]].concat();
            let mut order = Vec::from_iter(0..split.len());
            order[..=along].rotate_right(1);
            let parts = self.own(tensor, NAME)?.reshape(split)?.permute(order)?;
            let whole = describe(tensor.dtype(), tensor.dims());
            Ok(Exchange {
                collective: Collective::ReduceScatter(op, reduction.element),
                details: format!("{op:?}, dim {along}, {whole}"),
                input: Some(reduction.encode(&parts)?),
                output: (reduction.wide, reduction.dims(&part)),
            })
        })?;
        Ok(without_gradient(NAME, reduction.decode(result)?, &[tensor]))
    }

    /// Gives each rank the tensor of rank `root`. Of the others' tensors, only the shape and the type
    /// count.
    pub fn broadcast(&self, tensor: &Tensor, root: usize) -> Result<Tensor> {
        const NAME: &str = "broadcast";
        let result = self.exchange(NAME, OF_ALL, || {
            self.check_rank(root, NAME)?;
            let own = self.own(tensor, NAME)?;
            Ok(Exchange {
                collective: Collective::Broadcast { root },
                details: format!("root {root}, {}", describe(own.dtype(), own.dims())),
                input: (root == self.rank())
                    .then(|| own.contiguous())
                    .transpose()?,
                output: (own.dtype(), own.dims().into()),
            })
        })?;
        Ok(without_gradient(NAME, result, &[tensor]))
    }

    /// Sends the tensor to a rank that calls [`recv`](Self::recv). The first transfer from one rank to
    /// another waits for both to call, since RCCL connects them then. If it fails later,
    /// `Device::synchronize` says so.
    pub fn send(&self, tensor: &Tensor, to: usize) -> Result<()> {
        let like = (tensor.dtype(), tensor.dims());
        (self.transfer("send", Some((tensor, to)), None, like)).map(drop)
    }

    /// Receives what rank `from` sends next, which must have this shape and type.
    pub fn recv(&self, shape: impl Into<Shape>, dtype: DType, from: usize) -> Result<Tensor> {
        self.transfer("recv", None, Some(from), (dtype, shape.into().dims()))
    }

    /// Sends the tensor, and at the same time receives one like it. Ranks that pass tensors around a
    /// ring need this: if each sent first, each would wait for the next.
    pub fn send_recv(&self, tensor: &Tensor, to: usize, from: usize) -> Result<Tensor> {
        const NAME: &str = "send_recv";
        let like = (tensor.dtype(), tensor.dims());
        let result = match [to, from] == [self.rank(); 2] {
            true => self.own(tensor, NAME)?.force_contiguous()?,
            false => self.transfer(NAME, Some((tensor, to)), Some(from), like)?,
        };
        Ok(without_gradient(NAME, result, &[tensor]))
    }

    fn transfer(
        &self,
        name: &'static str,
        sent: Option<(&Tensor, usize)>,
        from: Option<usize>,
        (dtype, dims): (DType, &[usize]),
    ) -> Result<Tensor> {
        let to = sent.map(|(_, to)| to);
        let collective = Collective::Transfer { to, from };
        self.exchange(name, collective, || {
            for peer in to.into_iter().chain(from) {
                self.check_rank(peer, name)?;
                if peer == self.rank() {
                    bail!("{name}: rank {peer} cannot be its own peer")
                }
            }
            let input = sent.map(|(tensor, _)| self.own(tensor, name)?.contiguous());
            Ok(Exchange {
                collective,
                details: describe(dtype, dims),
                input: input.transpose()?,
                output: (dtype, from.map_or(vec![0], |_| dims.into())),
            })
        })
    }

    fn check_rank(&self, rank: usize, name: &str) -> Result<()> {
        match self.world_size() {
            size if rank >= size => bail!("{name}: there is no rank {rank} among {size}"),
            _ => Ok(()),
        }
    }

    /// The tensor with no graph, if it is on this rank's GPU.
    fn own(&self, tensor: &Tensor, name: &'static str) -> Result<Tensor> {
        let (is, needed) = (tensor.device().location(), self.device.location());
        if is != needed {
            let rank = self.rank();
            bail!("{name}: the tensor is on {is:?}, and rank {rank} is on {needed:?}")
        }
        dtype::moved_element(tensor.dtype(), name)?;
        Ok(tensor.detach())
    }

    /// Tells the peers of a call like this one, so that they do not wait for this rank.
    fn refuse(&self, like: Collective, error: &Error) {
        let cause = error.to_string();
        let cause = cause.lines().next().unwrap_or_default();
        (self.backend).refuse(like, &format!("a call that was refused ({cause})"))
    }

    fn exchange(
        &self,
        name: &'static str,
        like: Collective,
        prepare: impl FnOnce() -> Result<Exchange>,
    ) -> Result<Tensor> {
        let prepared = prepare().and_then(|exchange| {
            let (dtype, dims) = &exchange.output;
            let size = dtype::moved_element(*dtype, name)?.size();
            match (dims.iter()).try_fold(size, |bytes, &dim| bytes.checked_mul(dim)) {
                Some(bytes) => Ok((size, bytes, exchange)),
                None => bail!("{name}: a result of {dims:?} is too large"),
            }
        });
        let (size, output_bytes, exchange) = prepared.inspect_err(|it| self.refuse(like, it))?;
        let held = exchange.input.as_ref().map(|it| Held::new(it, name));
        let held = held.transpose()?;
        let device = match &held {
            Some(held) => &held.storage.device,
            None => self.device.as_rocm_device()?,
        };
        let input = held.as_ref().map(|Held { storage, layout }| {
            let bytes = layout.shape().elem_count() * size;
            // An empty view may start anywhere.
            let start = if bytes > 0 { layout.start_offset() } else { 0 } * size;
            (&storage.buffer, start..start + bytes)
        });
        let what = match exchange.collective {
            Collective::Transfer { .. } => exchange.details,
            _ => format!("{name}({})", exchange.details),
        };
        let part = Part {
            name,
            collective: exchange.collective,
            what: &what,
            input,
            output_bytes,
        };
        let (buffer, (dtype, dims)) = (self.backend.run(device.backend(), &part)?, exchange.output);
        let result = RocmStorage::new(buffer, dtype, device);
        Ok((Storage::Rocm(result), &dims[..]).into())
    }
}

impl std::fmt::Debug for Communicator {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (rank, size) = (self.rank(), self.world_size());
        write!(f, "Communicator(rank {rank} of {size}, {:?})", self.device)
    }
}
