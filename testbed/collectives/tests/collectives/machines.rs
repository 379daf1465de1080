//! Ranks in network namespaces that the tests make, which RCCL takes for separate machines.

use crate::launch::{as_rank, join, own_rank, this_test, Process};
use crate::processes::{assert_all_collectives_work, sum_until_it_fails};
use crate::{alone, assert_error, assert_works};
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
const PORT: u16 = 29500;
const CABLE: &str = "cable";

/// A network and a host's name of its own, which last as long as the process that holds them.
struct Machine(Child);

impl Machine {
    fn start(mut unshare: Command, name: &str) -> Self {
        unshare.args(["--net", "--uts", "sh", "-c", "echo && cat"]);
        let unshare = unshare.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut machine = Self(unshare.spawn().unwrap());
        let output = machine.0.stdout.as_mut().unwrap();
        (output.read_exact(&mut [0])).expect("this takes root, or unprivileged user namespaces");
        machine.run(&format!("hostname {name}"));
        machine.run("ip link set lo up");
        machine
    }

    fn new() -> Self {
        let mut unshare = Command::new("unshare");
        unshare.arg("--map-root-user");
        Self::start(unshare, "first")
    }

    /// Joined by a cable, and to nothing else.
    fn pair() -> [Self; 2] {
        let first = Self::new();
        let mut unshare = first.command();
        unshare.arg("unshare");
        let second = Self::start(unshare, "second");
        let id = second.0.id();
        first.run(&format!(
            "ip link add {CABLE} type veth peer name {CABLE} netns {id}"
        ));
        for (machine, address) in [&first, &second].into_iter().zip(ADDRESSES) {
            machine.run(&format!("ip address add {address}/24 dev {CABLE}"));
            machine.run(&format!("ip link set {CABLE} up"));
        }
        [first, second]
    }

    fn command(&self) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--user", "--net", "--uts", "--preserve-credentials"]);
        nsenter.arg(format!("--target={}", self.0.id()));
        // Here RCCL may have its defaults. It finds the cable by itself.
        for setting in ["NCCL_SOCKET_IFNAME", "NCCL_RAS_ENABLE"] {
            nsenter.env_remove(setting);
        }
        nsenter
    }

    fn run(&self, words: &str) {
        let status = self.command().args(words.split(' ')).status().unwrap();
        assert!(status.success(), "{words}");
    }

    fn bytes_received(&self) -> u64 {
        let table = fs::read_to_string(format!("/proc/{}/net/dev", self.0.id())).unwrap();
        let row = table.split(&format!("{CABLE}:")).nth(1).unwrap();
        row.split_whitespace().next().unwrap().parse().unwrap()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn start_ranks(machines: &[Machine; 2], gpus_each: usize) -> Vec<Process> {
    let size = 2 * gpus_each;
    Vec::from_iter((0..size).map(|rank| {
        let mut command = this_test(machines[rank / gpus_each].command(), gpus_each);
        let numbers = [rank, rank % gpus_each, size];
        as_rank(&mut command, numbers, (ADDRESSES[0], PORT));
        Process::start(command)
    }))
}

#[test]
fn two_machines_do_every_collective_over_their_network() {
    if own_rank().is_some() {
        return assert_all_collectives_work(&join()).unwrap();
    }
    let _alone = alone();
    for gpus_each in [1, 2] {
        let machines = Machine::pair();
        let ranks = start_ranks(&machines, gpus_each);
        ranks.into_iter().for_each(Process::assert_passes);
        // So the tensors did not go through the memory that the two have in common.
        assert!(machines.iter().all(|it| it.bytes_received() > 4 << 20));
    }
}

#[test]
fn a_peer_that_is_killed_on_the_other_machine_is_named() {
    if own_rank().is_some() {
        return assert_error(sum_until_it_fails(&join()), "rank 1 has ended");
    }
    let (_alone, machines) = (alone(), Machine::pair());
    let mut ranks = start_ranks(&machines, 1);
    ranks.iter_mut().for_each(Process::wait_until_ready);
    std::thread::sleep(Duration::from_millis(500));
    ranks[1].signal(libc::SIGKILL);
    ranks.remove(0).assert_passes();
}

#[test]
fn a_cut_cable_ends_both_sides_after_the_timeout() {
    if own_rank().is_some() {
        let rank = join();
        rank.set_timeout(Duration::from_secs(5));
        return assert_error(sum_until_it_fails(&rank), "within the timeout of 5 s");
    }
    let (_alone, machines) = (alone(), Machine::pair());
    let mut ranks = start_ranks(&machines, 1);
    ranks.iter_mut().for_each(Process::wait_until_ready);
    std::thread::sleep(Duration::from_millis(500));
    machines[1].run(&format!("ip link set {CABLE} down"));
    ranks.into_iter().for_each(Process::assert_passes);
}

/// Its store listens on every address, which is why this is in a namespace.
#[test]
fn torchrun_starts_the_ranks_on_one_machine_or_two() {
    if own_rank().is_some() {
        assert!(env::var_os("TORCHELASTIC_USE_AGENT_STORE").is_some());
        drop(join());
        return assert_works(&join());
    }
    let python = env::var_os("REFERENCE_PYTHON").expect("run this with `make test-rccl`");
    let torchrun = |machine: &Machine, options: &str, gpus| {
        let mut command = machine.command();
        command.arg(&python).args(["-m", "torch.distributed.run"]);
        command.arg("--no-python").args(options.split(' '));
        Process::start(this_test(command, gpus))
    };
    let (_alone, machines) = (alone(), Machine::pair());
    let alone = "--standalone --local-addr=127.0.0.1 --nproc-per-node=2";
    torchrun(&machines[0], alone, 2).assert_passes();
    let agents = [0, 1].map(|node| {
        let first = ADDRESSES[0];
        let options = format!("--nnodes=2 --node-rank={node} --master-addr={first}");
        torchrun(&machines[node], &options, 1)
    });
    agents.into_iter().for_each(Process::assert_passes);
}
