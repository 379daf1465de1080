fn main() -> anyhow::Result<()> {
    // Upstream's script does the same with protoc, which would have to be installed.
    candle_overlay::build::prepare_and_stand_in(|upstream| {
        let messages = protox::compile(["onnx.proto3"], [upstream.join("src")])?;
        Ok(prost_build::compile_fds(messages)?)
    })
}
