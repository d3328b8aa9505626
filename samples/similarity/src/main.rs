//! Ranks sentences by their likeness to a query, with all-MiniLM-L6-v2.
//!
//! ```sh
//! hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx vocab.txt --local-dir minilm
//! migx-aot build minilm/onnx/model.onnx -o minilm.migx
//! cargo run -p similarity -- minilm.migx minilm/vocab.txt "A cat naps." "Stocks fell." "Kittens sleep."
//! ```

mod wordpiece;

use migx_loader::{Bundle, Options, Session, TensorView};
use std::error::Error;
use std::process::ExitCode;
use wordpiece::Vocabulary;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [bundle, vocabulary, query, sentences @ ..] = &arguments[..] else {
        eprintln!("usage: similarity MODEL.migx vocab.txt QUERY SENTENCE...");
        return ExitCode::from(2);
    };
    match rank(bundle, vocabulary, query, sentences) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn rank(
    bundle: &str,
    vocabulary: &str,
    query: &str,
    sentences: &[String],
) -> Result<(), Box<dyn Error>> {
    let vocabulary = Vocabulary::read(vocabulary)?;
    // SAFETY: the user built this bundle, and so trusts it.
    let session = unsafe { Session::new(&Bundle::open(bundle)?, &Options::default()) }?;

    let query = embed(&session, &vocabulary.tokenize(query))?;
    let mut ranking = Vec::new();
    for sentence in sentences {
        ranking.push((dot(&query, &embed(&session, &vocabulary.tokenize(sentence))?), sentence));
    }
    ranking.sort_by(|left, right| right.0.total_cmp(&left.0));
    ranking.iter().for_each(|(likeness, sentence)| println!("{likeness:5.2}  {sentence}"));
    Ok(())
}

/// The mean of the tokens' vectors, at unit length. One bundle serves every sentence length.
fn embed(session: &Session, tokens: &[i64]) -> migx_loader::Result<Vec<f32>> {
    let shape = [1, tokens.len()];
    let outputs = session.run(&[
        TensorView::new(&shape, tokens).named("input_ids"),
        TensorView::new(&shape, &vec![1_i64; tokens.len()]).named("attention_mask"),
        TensorView::new(&shape, &vec![0_i64; tokens.len()]).named("token_type_ids"),
    ])?;
    let (vectors, width) = (outputs[0].as_slice::<f32>()?, outputs[0].shape()[2]);
    let sum: Vec<f32> =
        (0..width).map(|axis| vectors[axis..].iter().step_by(width).sum()).collect();
    let length = dot(&sum, &sum).sqrt();
    Ok(sum.iter().map(|value| value / length).collect())
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}
