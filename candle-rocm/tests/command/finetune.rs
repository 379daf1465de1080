//! `finetune` and `run --adapter`. What concerns only files runs on the CPU.

use crate::{command, text, tiny_llama, PROGRAM};
use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

const FINETUNE: &str = "finetune --data data.jsonl --batch-size 2 --rank 2";
pub const WEIGHTS: &str = "adapter/adapter_model.safetensors";
pub const STATE: &str = "adapter/training_state.safetensors";

/// The model's folder, with examples in which `b` is answered by `c b c b`.
pub struct Place(TempDir);

impl Place {
    pub fn new() -> Self {
        let place = Self(tiny_llama::model());
        let line = |index: usize| {
            let prompt = ["b", "a b", "b b", "c a b"][index % 4];
            format!("{{\"prompt\": \"{prompt}\", \"completion\": \"c b c b\"}}\n")
        };
        fs::write(
            place.path("data.jsonl"),
            String::from_iter((0..10).map(line)),
        )
        .unwrap();
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = command(&arguments.replace("finetune", FINETUNE));
        command.current_dir(&self.0);
        command
    }

    pub fn succeeds(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        text(&output.stdout).to_owned()
    }

    /// It must leave the folder `adapter` as it was.
    pub fn fails(&self, arguments: &str, says: &str) {
        let before = self.files("adapter");
        let output = self.command(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert!(text(&output.stderr).contains(says), "{output:?}");
        assert!(self.files("adapter") == before, "{arguments}");
    }

    /// Returns once it has printed `line`.
    fn start(&self, arguments: &str, line: &str) -> Child {
        let mut child = self
            .command(arguments)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|found| found.unwrap().contains(line)));
        child
    }

    fn files(&self, folder: &str) -> Option<BTreeMap<String, Vec<u8>>> {
        let entries = fs::read_dir(self.path(folder)).ok()?.map(Result::unwrap);
        let read = |entry: fs::DirEntry| {
            (
                entry.file_name().into_string().unwrap(),
                fs::read(entry.path()).unwrap(),
            )
        };
        Some(entries.map(read).collect())
    }

    fn assert_same_adapter_as(&self, folder: &str) {
        let [ours, theirs] = ["adapter", folder].map(|folder| self.files(folder).unwrap());
        assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
        for name in ["adapter_config.json", "adapter_model.safetensors"] {
            assert!(ours[name] == theirs[name], "{name}");
        }
    }
}

/// The number that follows `words`, in each line that has them.
fn figures(log: &str, words: &str) -> Vec<f32> {
    let rests = log.lines().filter_map(|line| line.split_once(words));
    rests
        .map(|(_, rest)| rest.split(' ').next().unwrap().parse().unwrap())
        .collect()
}

#[test]
fn lora_and_qlora_learn_and_each_adapter_serves_both_forms() {
    let place = Place::new();
    place.succeeds("gguf . --type q4_0 --output a.gguf");
    let learned = "c b c b\n";
    assert_ne!(place.succeeds("run . --prompt b --tokens 4 --cpu"), learned);
    for (model, other, adapter) in [(".", "a.gguf", "lora"), ("a.gguf", ".", "qlora")] {
        let log = place.succeeds(&format!(
            "finetune {model} --output {adapter} --steps 8 --learning-rate 0.01"
        ));
        assert!(
            log.contains("on Device::Rocm") && log.contains("step 8/8  loss"),
            "{log}"
        );
        let losses = figures(&log, "held-out loss ");
        assert!(losses[1] < losses[0] / 2., "{log}");
        let run = format!("run {other} --adapter {adapter} --prompt b --tokens 4 --compare");
        assert_eq!(place.succeeds(&run), learned);
    }
}

#[test]
fn a_killed_run_resumes_to_the_same_bytes() {
    let place = Place::new();
    let run = "finetune . --save-every 2 --warmup 3 --steps";
    let mut child = place.start(&format!("{run} 1000000"), "step 3/");
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None);
    let saved = figures(&place.succeeds(&format!("{run} 1")), "adapter has ")[0];
    assert!(saved >= 2.);
    // An epoch has five steps, so these reach into another.
    let run = format!("{run} {}", saved + 5.);
    assert_eq!(figures(&place.succeeds(&run), "  loss ").len(), 5);
    place.succeeds(&format!("{run} --output whole"));
    place.assert_same_adapter_as("whole");
}

#[test]
fn a_kill_within_a_save_loses_no_earlier_one() {
    let place = Place::new();
    place.succeeds("finetune . --cpu --steps 3 --output whole");
    place.succeeds("finetune . --cpu --steps 2");
    let [weights, state] = [WEIGHTS, STATE].map(|name| fs::read(place.path(name)).unwrap());

    // The limit on file size ends the process with a signal, halfway through the checkpoint.
    let script = format!(
        "ulimit -c 0; ulimit -f {}; exec \"$0\" {FINETUNE} . --cpu --steps 3",
        state.len() / 1024
    );
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", &script, PROGRAM])
        .current_dir(&place.0)
        .output()
        .unwrap();
    assert!(
        output.status.code().is_none() && text(&output.stdout).contains("step 3/3"),
        "{output:?}"
    );
    assert!(fs::read(place.path(STATE)).unwrap() == state);
    assert!(place
        .succeeds("finetune . --cpu --steps 3")
        .contains("after step 2"));
    place.assert_same_adapter_as("whole");

    // What a kill leaves between the checkpoint and the adapter's files.
    fs::write(place.path(WEIGHTS), weights).unwrap();
    fs::remove_file(place.path("adapter/adapter_config.json")).unwrap();
    assert!(place
        .succeeds("finetune . --cpu --steps 3")
        .contains("has 3 steps already"));
    place.assert_same_adapter_as("whole");
}

#[test]
fn a_resume_with_anything_else_is_refused() {
    let place = Place::new();
    place.succeeds("finetune . --cpu --steps 1");
    place.fails(
        "finetune . --cpu --learning-rate 1e-3",
        "--learning-rate was 0.0002, and is now 0.001",
    );
    place.fails("finetune . --cpu --hold-out 2", "the examples differ");
    let model = fs::read(place.path("model.safetensors")).unwrap();
    let other = [&model[..model.len() - 4], &2f32.to_le_bytes()].concat();
    fs::write(place.path("model.safetensors"), other).unwrap();
    place.fails("finetune . --cpu", "the model differs");

    let mut state = fs::read(place.path(STATE)).unwrap();
    let version = br#"version\":1"#;
    let at = state
        .windows(version.len())
        .position(|bytes| bytes == version)
        .unwrap();
    state[at + version.len() - 1] = b'2';
    fs::write(place.path(STATE), &state).unwrap();
    place.fails("finetune . --cpu", "version 2, which takes a later release");
    fs::write(place.path(STATE), &state[..state.len() / 2]).unwrap();
    place.fails("finetune . --cpu", "it is damaged");
}

#[test]
fn a_users_own_adapter_is_never_replaced() {
    let place = Place::new();
    place.succeeds("finetune . --cpu --steps 1");
    fs::write(place.path(WEIGHTS), "the user's").unwrap();
    place.fails("finetune . --cpu", "is not the one that this run wrote");
    fs::remove_file(place.path(STATE)).unwrap();
    place.fails(
        "finetune . --cpu",
        "no training_state.safetensors to resume from",
    );
}

#[test]
fn a_second_run_on_one_folder_is_refused() {
    let place = Place::new();
    let run = "finetune . --cpu --steps 1000000 --save-every 1000000";
    let mut first = place.start(run, "step 1/");
    let second = place.command(run).output().unwrap();
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(
        text(&second.stderr).contains("another run is using it"),
        "{second:?}"
    );
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_is_never_saved() {
    let place = Place::new();
    // Each step multiplies the adapter by about -1000, until f32 overflows.
    let run = "finetune . --cpu --steps 100 --save-every 1 --learning-rate 0.01 --weight-decay 1e5";
    let output = place.command(run).output().unwrap();
    let saves = text(&output.stdout).matches("saved").count();
    let says = format!("training stopped, and adapter has step {saves}: ");
    assert!(text(&output.stderr).contains(&says), "{output:?}");
    place.fails(run, "is not finite");
    place.succeeds("run . --cpu --adapter adapter --tokens 1");
}

#[test]
fn bad_input_is_named_and_leaves_no_folder() {
    let place = Place::new();
    place.fails("finetune . --cpu --alpha nan", "--alpha is NaN");
    place.fails("finetune . --cpu --hold-out 10", "leaves none to train on");
    place.fails("run . --cpu --adapter .", "has no adapter_config.json");
    fs::write(
        place.path("data.jsonl"),
        "{\"text\": \"a b\"}\n\n{\"txt\": \"a\"}\n",
    )
    .unwrap();
    place.fails("finetune . --cpu", "data.jsonl, line 3: ");
}

/// The file is from `--steps 2` of this command, in the first release that had it.
#[test]
fn a_checkpoint_of_version_1_resumes() {
    let place = Place::new();
    let run = "finetune . --cpu --targets q_proj,down_proj --learning-rate 0.01 --steps 6";
    let whole = place.succeeds(&format!("{run} --output whole"));
    fs::create_dir(place.path("adapter")).unwrap();
    fs::write(
        place.path(STATE),
        include_bytes!("training_state_1.safetensors"),
    )
    .unwrap();
    let resumed = figures(&place.succeeds(run), "  loss ");
    assert_eq!(resumed.len(), 4);
    for (found, expected) in resumed.iter().zip(&figures(&whole, "  loss ")[2..]) {
        assert!((found - expected).abs() < 2e-4, "{resumed:?}\n{whole}");
    }
}
