// BERT's uncased tokenizer.

const MOST_TOKENS = 256;
const MOST_WORD_LENGTH = 100;
/** A mark of punctuation or an ideograph alone, or else a run of other letters. */
const WORD =
  /[\p{P}\p{Script=Han}$+<=>^`|~]|[^\s\p{P}\p{Script=Han}$+<=>^`|~]+/gu;

export class Vocabulary {
  constructor(text) {
    this.ids = new Map(text.split(/\r?\n/).map((piece, id) => [piece, id]));
  }

  static async download(url) {
    const response = await fetch(url);
    if (!response.ok) {
      throw new Error(
        `cannot download ${url}: the server answered ${response.status}`,
      );
    }
    return new Vocabulary(await response.text());
  }

  tokenize(text) {
    const plain = text
      .toLowerCase()
      .normalize("NFD")
      .replace(/\p{Mn}/gu, "");
    const pieces = (plain.match(WORD) ?? []).flatMap((word) =>
      this.#split(word),
    );
    const kept = pieces.slice(0, MOST_TOKENS - 2);
    return ["[CLS]", ...kept, "[SEP]"].map((piece) => this.ids.get(piece));
  }

  /** Takes the longest known piece each time. */
  #split(word) {
    if (word.length > MOST_WORD_LENGTH) return ["[UNK]"];
    const pieces = [];
    for (let start = 0, end = word.length; start < word.length;) {
      const piece = (start > 0 ? "##" : "") + word.slice(start, end);
      if (this.ids.has(piece)) {
        pieces.push(piece);
        start = end;
        end = word.length;
      } else if (--end === start) {
        return ["[UNK]"];
      }
    }
    return pieces;
  }
}
