//! The kernels' mathematical functions, against the C library's.

use migx_tests::tools;
use std::process::Command;

#[test]
fn functions_are_accurate() {
    let mut paths = vec![&[][..]];
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") {
        paths.extend([&["-mfma"][..], &["-mfma", "-DGPU"]]);
    }
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("accuracy");
    for flags in paths {
        let mut compile = Command::new("cc");
        compile.arg(tools::repository().join("tests/programs/math_accuracy.c")).args(flags);
        compile.args(["-O1", "-ffp-contract=off", "-lm", "-o"]).arg(&program);
        assert!(compile.status().unwrap().success());
        let report = String::from_utf8(Command::new(&program).output().unwrap().stdout).unwrap();
        assert_eq!(report.lines().count(), 33, "{report}");
        for line in report.lines() {
            let mut words = line.split(' ');
            let limit = match words.next().unwrap().split('_').next().unwrap() {
                "remainder" | "minimum" | "maximum" | "half" | "bfloat" | "whole" => 0.0,
                _ => 4.0,
            };
            assert!(
                words.next().unwrap().parse::<f64>().unwrap() <= limit,
                "{line} with {flags:?}"
            );
        }
    }
}
