//! Runs part of a test in a new process, for another set-up or a fault that ends the process.

use std::env;
use std::process::Command;

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    pub fn faulted(self, parts: &[&str]) {
        assert_eq!(self.code, Some(70), "{}{}", self.stdout, self.stderr);
        for part in parts {
            assert!(self.stderr.contains(part), "no {part:?} in {}", self.stderr);
        }
    }
}

/// Starts the calling test again with these `CANDLE_SIM_*` settings. There, its first call to
/// this function runs `body` and exits, so all calls in one test must have the same body.
pub fn in_child(settings: &[(&str, &str)], body: impl FnOnce()) -> Outcome {
    const MARKER: &str = "SIMULATOR_TEST_CHILD";
    if env::var_os(MARKER).is_some() {
        body();
        std::process::exit(0);
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        std::thread::current().name().unwrap(),
        "--exact",
        "--nocapture",
    ]);
    command.env(MARKER, "1").env_remove("CANDLE_SIM_NO_CHECKS");
    for (name, value) in settings {
        command.env(format!("CANDLE_SIM_{name}"), value);
    }
    let output = command.output().unwrap();
    Outcome {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}
