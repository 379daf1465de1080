//! The command on several GPUs, with RCCL. `make test-rccl` runs these on four.

use crate::finetune::{Place, STATE, WEIGHTS};
use crate::{command, findings, text, PROGRAM};
use candle_core::{Device, Tensor};
use serde_json::{json, Value};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

fn on_two_gpus(mut command: Command) -> Command {
    let targets = env::var("CANDLE_SIM_ARCH").unwrap();
    let two = Vec::from_iter(targets.split(',').take(2));
    command.env("CANDLE_SIM_ARCH", two.join(","));
    command
}

/// Examples of many lengths, so that the ranks' shares have different numbers of tokens.
fn place() -> Place {
    let place = Place::new();
    let line = |index: usize| {
        let (prompt, answer) = ("a b ".repeat(1 + index % 2), "c b ".repeat(1 + index % 5));
        json!({ "prompt": prompt, "completion": answer }).to_string() + "\n"
    };
    let lines = String::from_iter((0..10).map(line));
    fs::write(place.path("data.jsonl"), lines).unwrap();
    place
}

/// The losses and the gradients' norms.
fn figures(printed: &str) -> Vec<&str> {
    let lines = printed.lines().filter(|line| line.contains("loss"));
    let words = lines.flat_map(|line| line.split_whitespace().take(7));
    words.collect()
}

/// The checkpoint has the adapter, and AdamW's moments, which hold the gradients.
fn assert_same_run(found: &Place, expected: &Place) {
    let load = |place: &Place| candle_core::safetensors::load(place.path(STATE), &Device::Cpu);
    let (found, expected) = (load(found).unwrap(), load(expected).unwrap());
    assert!(found.len() == expected.len() && found.len() > 14);
    let largest = |tensor: Tensor| {
        let flat = tensor.flatten_all()?.to_dtype(candle_core::DType::F64)?;
        flat.abs()?.max(0)?.to_scalar::<f64>()
    };
    for (name, expected) in expected {
        let error = largest((&found[&name] - &expected).unwrap()).unwrap();
        let size = largest(expected).unwrap();
        assert!(error <= 1e-4 * size, "{name}: {error} of {size}");
    }
}

#[test]
fn a_step_on_several_gpus_equals_one_on_the_whole_batch() {
    let (one, step) = (place(), "finetune . --accumulate 3 --steps 2");
    let expected = one.succeeds(step);
    // Of four ranks, three have no held-out example, and in the second step one has nothing to do.
    for gpus in ["0,1", "3,2,1,0"] {
        let several = place();
        let printed = several.succeeds(&format!("{step} --gpus {gpus}"));
        assert_eq!(figures(&printed), figures(&expected));
        assert_same_run(&several, &one);
    }
}

#[test]
fn a_step_takes_one_collective() {
    let collectives = |steps: usize| {
        let place = place();
        let arguments = format!("finetune . --accumulate 3 --gpus 0,1 --steps {steps}");
        let mut command = on_two_gpus(place.command(&arguments));
        let output = command.env("CANDLE_ROCM_TRACE", "trace").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let trace = fs::read(place.path("trace")).unwrap();
        let events: Vec<Value> = serde_json::from_slice(&trace).unwrap();
        events.iter().filter(|it| it["name"] == "RCCL").count()
    };
    // For each of the two ranks.
    assert_eq!(collectives(3) - collectives(1), 2 * 2);
}

#[test]
fn gpus_that_a_step_has_no_work_for_are_pointed_out() {
    for (accumulate, is_said) in [(1, true), (2, false)] {
        let arguments = format!("finetune . --gpus 0,1,2 --steps 1 --accumulate {accumulate}");
        let output = place().command(&arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let has_notice = text(&output.stderr).contains("work for only 2 of the 3 GPUs");
        assert_eq!(has_notice, is_said, "{output:?}");
    }
}

/// With RCCL's own defaults, in a namespace that has a network which leads nowhere.
#[test]
fn ranks_of_one_process_keep_off_the_network() {
    let script = "ip link set lo up && ip link add cable up type veth peer name end \
        && ip link set end up && ip address add 192.0.2.1/24 dev cable \
        && \"$0\" check collectives --no-doctor";
    let mut check = on_two_gpus(Command::new("unshare"));
    check.args(["--map-root-user", "--net", "sh", "-c", script, PROGRAM]);
    check.env_remove("NCCL_SOCKET_IFNAME");
    check.env_remove("NCCL_RAS_ENABLE");
    let output = check.env("NCCL_DEBUG", "INFO").output().unwrap();
    let log = text(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    assert!(
        log.contains("lo:127.0.0.1") && !log.contains("192.0.2.1"),
        "{log}"
    );
}

#[test]
fn too_few_files_for_the_ranks_are_named_as_the_cause() {
    let (port, place) = (free_port(), place());
    let mut first = on_two_gpus(Command::new("sh"));
    let script = r#"ulimit -n 100 && "$0" finetune . --data data.jsonl"#;
    first
        .args(["-c", script, PROGRAM])
        .current_dir(place.path(""));
    first.envs([("RANK", "0"), ("LOCAL_RANK", "0"), ("WORLD_SIZE", "200")]);
    first.envs([("MASTER_ADDR", "127.0.0.1"), ("MASTER_PORT", &port)]);
    let mut first = first.stderr(Stdio::piped()).spawn().unwrap();
    let mut others = Vec::new();
    while others.len() < 120 && first.try_wait().unwrap().is_none() {
        others.extend(TcpStream::connect(format!("127.0.0.1:{port}")));
        thread::sleep(Duration::from_millis(10));
    }
    let output = first.wait_with_output().unwrap();
    assert!(
        text(&output.stderr).contains("200 ranks (see ulimit -n)"),
        "{output:?}"
    );
}

fn free_port() -> String {
    let address = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
    address.unwrap().port().to_string()
}

/// Each rank has its own folder, as on machines with no files in common.
fn launch(ranks: [(&Place, &str); 2]) -> [Output; 2] {
    let port = free_port();
    let children = ["0", "1"].map(|rank| {
        let (place, arguments) = ranks[usize::from(rank == "1")];
        let mut command = on_two_gpus(place.command(arguments));
        command.envs([("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", "2")]);
        command.envs([("MASTER_ADDR", "127.0.0.1"), ("MASTER_PORT", &port)]);
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    });
    children.map(|child| child.wait_with_output().unwrap())
}

#[test]
fn processes_resume_a_run_that_only_rank_0_has() {
    let (one, first, second) = (place(), place(), place());
    one.succeeds("finetune . --steps 3");
    first.succeeds("finetune . --steps 1");
    let outputs = launch([&first, &second].map(|place| (place, "finetune . --steps 3")));
    assert!(outputs.iter().all(|it| it.status.success()), "{outputs:?}");
    assert!(text(&outputs[0].stdout).contains("Resuming") && outputs[1].stdout.is_empty());
    assert!(first.path(WEIGHTS).exists() && !second.path("adapter").exists());
    assert_same_run(&first, &one);
}

#[test]
fn every_rank_says_why_one_could_not_train() {
    let (first, second, other_data) = (place(), place(), Place::new());
    fs::write(first.path("taken"), "").unwrap();
    let usual = "finetune . --steps 1";
    for (ranks, says) in [
        (
            [(&first, usual), (&other_data, "finetune . --steps 2")],
            "rank 1's job is not rank 0's: --steps was 1, and is now 2; the examples differ",
        ),
        (
            [(&first, "finetune . --output taken"), (&second, usual)],
            "cannot train into taken",
        ),
    ] {
        for output in launch(ranks) {
            assert_eq!(output.status.code(), Some(1), "{output:?}");
            assert!(text(&output.stderr).contains(says), "{output:?}");
        }
    }
    first.fails("finetune . --gpus 1,1", "both on GPU 1");
    first.fails("finetune . --gpus 0,9", "no ROCm device 9");
}

#[test]
fn doctor_names_rccl() {
    let (usable, found) = findings(&mut on_two_gpus(command("doctor --json")));
    let rccl = &found["libraries"][3];
    assert!(usable && found["problems"] == json!([]), "{found}");
    assert!(rccl["name"] == "RCCL" && rccl["version"].as_str().unwrap().starts_with("2."));
}

/// RCCL would crash on it.
#[test]
fn a_gpu_that_rccl_has_no_kernels_for_is_named() {
    let mut check = command("check collectives");
    let output = check
        .env("CANDLE_SIM_ARCH", "gfx1100,gfx1032")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    // Once by `doctor`, and once by the communicator.
    let says = text(&output.stdout).matches("has no kernels for gfx1032, only for gfx");
    assert_eq!(says.count(), 2, "{output:?}");
}

#[test]
fn check_covers_the_collectives_of_all_the_gpus() {
    let output = command("check collectives --no-doctor").output().unwrap();
    let report = text(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    assert!(report.contains("f32 f16 bf16 f64 u8 u32 i64: ok") && report.contains("1 passed"));
}

#[test]
fn the_report_has_the_peers_their_check_and_their_speed() {
    let folder = tempfile::tempdir().unwrap();
    let mut report = on_two_gpus(command("report"));
    let output = report.current_dir(&folder).output().unwrap();
    let report = text(&output.stdout);
    assert!(output.status.success(), "{report}");
    for part in [
        "RCCL     2.",
        "GPU 1 reaches [0] through the host",
        "] collectives ",
        "All-reduce of 16 KiB on GPUs [0, 1]: ",
    ] {
        assert!(report.contains(part), "no {part:?} in {report}");
    }
}
