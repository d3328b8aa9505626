//! Small models of each kind of state. All take `x`, and give `y`.

use migx_tests::prelude::*;

const WIDTH: usize = 32;
const HEAD: i64 = 16;

/// Looks the tokens up, which fails for a token of 50 or more.
fn embedded(model: &Model) -> Value {
    let tokens = model.input("x", I64, "batch,steps");
    model.op("Gather", [model.weight(&[50, WIDTH]), tokens])
}

fn projected(model: &Model, x: Value) -> Value {
    model.op("MatMul", [x, model.weight_for_sums(&[WIDTH, WIDTH], WIDTH / 4)])
}

fn by_head(model: &Model, x: Value) -> Value {
    let split = model.op("Reshape", [projected(model, x), model.ints(&[0, 0, 2, HEAD])]);
    model.node("Transpose", [split]).with("perm", [0, 2, 1, 3]).output()
}

fn attended(model: &Model, query: Value, keys: Value, values: Value) -> Value {
    let keys = model.node("Transpose", [keys]).with("perm", [0, 1, 3, 2]).output();
    let weights = model.op("Softmax", [model.op("MatMul", [query, keys])]);
    model.op("MatMul", [weights, values])
}

/// As Hugging Face exports a decoder, with the cache listed among the other ports.
pub fn concatenating() -> Model {
    let model = Model::new(18);
    let past_keys = model.input("past_key_values.0.key", F32, "batch,2,past,16");
    let x = embedded(&model);
    let past_values = model.input("past_key_values.0.value", F32, "batch,2,past,16");
    let [keys, values] = [past_keys, past_values]
        .map(|past| model.node("Concat", [past, by_head(&model, x)]).with("axis", 2).output());
    model.named_output("present.0.value", values);
    model.named_output("y", attended(&model, by_head(&model, x), keys, values));
    model.named_output("present.0.key", keys);
    model
}

/// As ONNX Runtime GenAI exports one: a mask tells the lengths, and the head size is only named.
pub fn grouped() -> Model {
    let model = Model::new(18);
    let x = embedded(&model);
    let mask = model.input("attention_mask", I64, "batch,total");
    let pasts = ["key", "value"]
        .map(|kind| model.input(&format!("past_key_values.0.{kind}"), F32, "batch,2,past,head"));
    let count = model.node("ReduceSum", [mask, model.ints(&[1])]).with("keepdims", 0).output();
    let total = model.op("Gather", [model.op("Shape", [mask]), model.int(1)]);
    let [last, total] = [model.op("Sub", [count, model.int(1)]), total]
        .map(|size| model.node("Cast", [size]).with("to", I32).output());
    let [query, key, value] = [(); 3].map(|()| projected(&model, x));
    let [cosines, sines] = [(); 2].map(|()| model.weight(&[700, 8]));
    let inputs = [query, key, value, pasts[0], pasts[1], last, total, cosines, sines];
    let node = model.node("com.microsoft.GroupQueryAttention", inputs);
    let node = node.with("num_heads", 2).with("kv_num_heads", 2).with("do_rotary", 1);
    let [y, keys, values] = node.outputs();
    model.named_output("y", y);
    model.named_output("present.0.key", keys);
    model.named_output("present.0.value", values);
    model
}

/// As Whisper's merged decoder: the first run also makes a tensor for which later runs return an
/// empty stand-in.
pub fn merged() -> Model {
    let model = Model::new(18);
    let x = embedded(&model);
    let is_later = model.input("use_cache_branch", Bool, "1");
    let past = model.input("past_key_values.0.decoder", F32, "batch,2,past,16");
    let sounds = model.input("past_key_values.0.encoder", F32, "batch,2,sounds,16");
    let [query, new, heard] = [(); 3].map(|()| by_head(&model, x));
    let branch = |is_later: bool| {
        let branch = model.subgraph();
        let joined = || branch.node("Concat", [past, new]).with("axis", 2).output();
        let cache = if is_later { joined() } else { branch.op("Identity", [new]) };
        let sounds = if is_later { sounds } else { heard };
        let parts = [cache, sounds].map(|keys| attended(&branch, query, keys, keys));
        let stand_in = branch.constant(Tensor::f32(&[0, 2, 1, 16], &[]));
        branch.output(branch.op("Add", parts));
        branch.output(cache);
        branch.output(branch.op("Identity", [if is_later { stand_in } else { heard }]));
        branch
    };
    let node = model.node("If", [is_later]);
    let node = node.with("then_branch", branch(true)).with("else_branch", branch(false));
    let [y, cache, sounds] = node.outputs();
    model.named_output("y", y);
    model.named_output("present.0.decoder", cache);
    model.named_output("present.0.encoder", sounds);
    model
}

/// As Silero VAD: a state of fixed size, whose rows are on an unnamed second axis.
pub fn recurrent() -> Model {
    let model = Model::new(18);
    let x = model.node("ReduceMean", [embedded(&model), model.ints(&[1])]).with("keepdims", 0);
    let x = x.output();
    let state = model.input("state", F32, "2,?,32");
    let mixed = model.op("Add", [projected(&model, state), model.weight(&[2, 1, WIDTH])]);
    let next = model.op("Tanh", [model.op("Add", [mixed, x])]);
    model.named_output("y", next);
    model.named_output("stateN", next);
    model
}
