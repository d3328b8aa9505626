import { InferenceSession, Tensor } from "migx-web";
import { Vocabulary } from "./wordpiece.mjs";

const element = (id) => document.getElementById(id);

function showProgress(loaded, total) {
  if (total) Object.assign(element("progress"), { max: total, value: loaded });
  const of = total ? ` of ${Math.round(total / 1e6)}` : "";
  element("status").textContent =
    `Downloading the model: ${Math.round(loaded / 1e6)}${of} MB`;
}

const vocabulary = await Vocabulary.download("vocab.txt");
const session = await InferenceSession.create("minilm.migx", {
  onProgress: showProgress,
});

/** The mean of the tokens' vectors, at unit length. */
async function embed(text) {
  const tokens = vocabulary.tokenize(text);
  const row = (values) => new Tensor("int64", values, [1, tokens.length]);
  const { last_hidden_state: vectors } = await session.run({
    input_ids: row(tokens),
    attention_mask: row(tokens.map(() => 1)),
    token_type_ids: row(tokens.map(() => 0)),
  });
  const sum = new Float32Array(vectors.dims[2]);
  vectors.data.forEach((value, at) => (sum[at % sum.length] += value));
  const length = Math.hypot(...sum);
  return sum.map((value) => value / length);
}

async function rank() {
  const start = performance.now();
  const query = await embed(element("query").value);
  const ranking = [];
  for (const sentence of element("sentences").value.split("\n")) {
    if (!sentence.trim()) continue;
    const likeness = (await embed(sentence)).reduce(
      (sum, value, at) => sum + value * query[at],
      0,
    );
    ranking.push({ likeness, sentence });
  }
  ranking.sort((left, right) => right.likeness - left.likeness);
  const items = ranking.map(({ likeness, sentence }) =>
    Object.assign(document.createElement("li"), {
      textContent: `${likeness.toFixed(2)} ${sentence}`,
    }),
  );
  element("ranking").replaceChildren(...items);
  const took = Math.round(performance.now() - start);
  element("status").textContent = `Ranked in ${took} ms, on ${session.target}.`;
}

element("form").onsubmit = (event) => {
  event.preventDefault();
  element("error").textContent = "";
  rank().catch((error) => (element("error").textContent = error.message));
};
element("progress").hidden = true;
element("status").textContent = "Ready.";
element("rank").disabled = false;
