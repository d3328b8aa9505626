//! Casts between numbers and strings, which follow C's `strtoll`, `strtod` and `%.8g`.

use super::code::{Code, Variable, fresh};
use super::constant::vector;
use super::prelude::*;
use super::strings::{Text, TextWriter};

/// The significant digits that a float is written with.
const DIGITS: i32 = 8;
/// Past this power of ten, any 19 digits give zero or infinity.
const LARGEST_EXPONENT: i32 = 350;

fn character(byte: u8) -> f64 {
    byte.into()
}

/// The numbers that the strings start with, in a wide type from which a cast gives `element`.
/// A string that starts with none fails the run.
pub fn read(call: &Call, strings: &Strings, element: ElementType) -> Result<Value> {
    let wide = match element {
        _ if element.name().contains("float") => F64,
        U64 => U64,
        _ => I64,
    };
    let fault = format!("a string is not a number in range at the node {:?}", call.origin());
    let operands = [&strings.table, &strings.positions, &powers_of_ten(call)?];
    let shape = strings.shape();
    call.routine_result(shape, &operands, fresh(wide, shape), |code, at, operands| {
        let reader = Reader { text: strings.text(code, operands, at), place: code.counter(0) };
        let byte = reader.byte(0);
        let is_blank = byte.equal(character(b' ')) | (byte - 9.0).less(5.0);
        code.as_long_as(is_blank, |code| code.increment(reader.place));
        let is_negative = reader.sign(code);
        let (magnitude, is_valid) = match wide {
            F64 => reader.float(code, operands[2]),
            U64 => reader.integer(code, Scalar::integer(U64, -1)),
            _ => reader.integer(code, Scalar::integer(U64, i64::MAX) + is_negative.cast(U64)),
        };
        // Only an index can fail a run, so the sign serves as one.
        let sign = is_negative.cast(I64).when(&is_valid, 2.0).checked(&2.into(), fault);
        let factor = Scalar::size(Size::from(1) - sign * 2).cast(wide);
        code.store(0, at, magnitude.cast(wide) * factor);
    })
}

struct Reader {
    text: Text,
    place: Variable,
}

impl Reader {
    fn byte(&self, ahead: usize) -> Scalar {
        self.text.byte(&(self.place.size() + ahead))
    }

    /// Ten or more if the byte is no digit.
    fn digit(&self) -> Scalar {
        (self.byte(0) - character(b'0')).cast(U64)
    }

    /// Whether these lowercase letters follow, in either case.
    fn sees(&self, word: &str) -> Scalar {
        let matches =
            |(ahead, letter)| (self.byte(ahead) | Scalar::integer(U8, 32)).equal(character(letter));
        word.bytes().enumerate().map(matches).fold(Scalar::test(1), |all, one| all & one)
    }

    /// Passes a sign, and tells whether it was a minus.
    fn sign(&self, code: &mut Code) -> Scalar {
        let is_negative = code.variable(self.byte(0).equal(character(b'-'))).get();
        let is_sign = &is_negative | self.byte(0).equal(character(b'+'));
        code.when(is_sign, |code| code.increment(self.place));
        is_negative
    }

    fn for_each_digit(&self, code: &mut Code, body: impl FnOnce(&mut Code, Scalar)) {
        code.as_long_as(self.digit().less(10.0), |code| {
            body(code, self.digit());
            code.increment(self.place);
        });
    }

    /// The digits' value, and whether there are any and it is at most `limit`.
    fn integer(&self, code: &mut Code, limit: Scalar) -> (Scalar, Scalar) {
        let is_valid = code.variable(self.digit().less(10.0));
        let value = code.variable(Scalar::integer(U64, 0));
        self.for_each_digit(code, |code, digit| {
            code.set(is_valid, is_valid.get() & value.get().less_or_equal((limit - &digit) / 10.0));
            code.set(value, value.get() * 10.0 + digit);
        });
        (value.get(), is_valid.get())
    }

    /// The value of a decimal fraction with its exponent, and whether there is one.
    fn float(&self, code: &mut Code, powers: Operand) -> (Scalar, Scalar) {
        let is_infinite = code.variable(self.sees("inf")).get();
        let is_nan = code.variable(self.sees("nan")).get();
        let is_valid = code.variable(&is_infinite | &is_nan);
        let digits = code.variable(Scalar::integer(U64, 0));
        let exponent = code.counter(0);
        let take_digits = |code: &mut Code, step: f64| {
            self.for_each_digit(code, |code, digit| {
                code.set(is_valid, Scalar::test(1));
                let has_room = code.variable(digits.get().less(1e18)).get();
                code.set(digits, (digits.get() * 10.0 + digit).when(&has_room, digits.get()));
                code.set(exponent, exponent.get() + has_room.not().cast(I64) + step);
            })
        };
        take_digits(code, 0.0);
        code.when(self.byte(0).equal(character(b'.')), |code| {
            code.increment(self.place);
            take_digits(code, -1.0);
        });
        code.when(self.sees("e"), |code| {
            code.increment(self.place);
            let is_negative = self.sign(code);
            let written = code.counter(0);
            self.for_each_digit(code, |code, digit| {
                code.set(written, (written.get() * 10.0 + digit.cast(I64)).minimum(1e15))
            });
            let signed = written.get().negated().when(&is_negative, written.get());
            code.set(exponent, exponent.get() + signed);
        });
        // The digits may be too many for one double, so the lowest 11 bits go into a second.
        let low = digits.get() & Scalar::integer(U64, 0x7ff);
        let parts = [digits.get() - &low, low].map(|part| part.cast(F64));
        let power = PowerOfTen::at(code, powers, &exponent.get());
        let [value, _] = power.times_fives(code, parts);
        let value = value * power.twos;
        let special = value.constant(f64::INFINITY).when(&is_infinite, f64::NAN);
        (special.when(&(is_infinite | is_nan), value), is_valid.get())
    }
}

/// For each exponent `e` from the most negative: `5^e` as a sum of two doubles, and `2^e`.
/// Unlike `10^e`, neither leaves the range of doubles.
fn powers_of_ten(call: &Call) -> Result<Value> {
    let times_five = |&[high, low, two]: &[f64; 3]| {
        let product = high * 5.0;
        Some([product, libm::fma(high, 5.0, -product) + low * 5.0, two * 2.0])
    };
    let over_five = |&[high, low, two]: &[f64; 3]| {
        let quotient = high / 5.0;
        Some([quotient, (libm::fma(quotient, -5.0, high) + low) / 5.0, two / 2.0])
    };
    let one = Some([1.0, 0.0, 1.0]);
    let count = LARGEST_EXPONENT as usize;
    let mut rows: Vec<_> = std::iter::successors(one, over_five).skip(1).take(count).collect();
    rows.reverse();
    rows.extend(std::iter::successors(one, times_five).take(count + 1));
    call.reshape(&vector(call, F64, rows.as_flattened()), &sizes![rows.len(), 3])
}

/// A row of [`powers_of_ten`].
struct PowerOfTen {
    fives: [Scalar; 2],
    twos: Scalar,
}

impl PowerOfTen {
    fn at(code: &mut Code, powers: Operand, exponent: &Scalar) -> Self {
        let limit = f64::from(LARGEST_EXPONENT);
        let row = code.variable(exponent.clamp(-limit, limit) + limit).size();
        let [high, low, twos] = [0, 1, 2].map(|column| powers.at(sizes![&row, column]));
        Self { fives: [high, low], twos }
    }

    /// `(high + low) * 5^e`, as the nearest double and the rest. That is good to 90 bits, so that
    /// it rounds as the exact value does. It must stay clear of the ends of the range.
    fn times_fives(&self, code: &mut Code, [high, low]: [Scalar; 2]) -> [Scalar; 2] {
        let [fives, rest_of_fives] = &self.fives;
        let [high, low] = exact_sum(&high, &low).map(|part| code.variable(part).get());
        // Dekker's product: halves of 26 bits multiply exactly.
        let halves = |x: &Scalar| {
            let scaled = x * f64::from((1 << 27) + 1);
            let upper = &scaled - (&scaled - x);
            [x - &upper, upper]
        };
        let [a_low, a_high] = halves(&high);
        let [b_low, b_high] = halves(fives);
        let product = &high * fives;
        let error = &a_high * &b_high - &product + &a_high * &b_low + &a_low * &b_high;
        let rest = error + a_low * b_low + high * rest_of_fives + low * fives;
        exact_sum(&product, &rest).map(|part| code.variable(part).get())
    }
}

/// The rounded sum and its error, where the first operand is the larger or is zero.
fn exact_sum(large: &Scalar, small: &Scalar) -> [Scalar; 2] {
    let sum = large + small;
    let error = small - (&sum - large);
    [sum, error]
}

pub fn written(call: &Call, value: &Value) -> Result<Strings> {
    let is_float = value.element().is_float();
    // As in "-1.2345678e-100" and "-9223372036854775808".
    let width = Size::from(if is_float { 15 } else { 20 });
    let result = fresh(U8, [value.shape(), &sizes![&width]].concat());
    let operands = [value, &powers_of_ten(call)?];
    let bytes = call.routine_result(value.shape(), &operands, result, |code, at, operands| {
        let writer = TextWriter::new(code, at, &width);
        let number = operands[0].at(at);
        if is_float {
            return write_float(code, &writer, &number.cast(F64), operands[1]);
        }
        let is_negative =
            if value.element().is_signed() { number.less(0.0) } else { Scalar::test(0) };
        code.when(is_negative.clone(), |code| writer.push_str(code, "-"));
        let bits = number.cast(U64);
        write_integer(code, &writer, (bits.constant(0.0) - &bits).when(&is_negative, &bits));
    })?;
    Strings::from_padded(call, &bytes)
}

fn write_integer(code: &mut Code, writer: &TextWriter, number: Scalar) {
    let number = code.variable(number).get();
    let unit = code.variable(number.constant(1.0));
    code.as_long_as((&number / unit.get()).greater(9.0), |code| code.set(unit, unit.get() * 10.0));
    code.as_long_as(unit.get().greater(0.0), |code| {
        let digit = (&number / unit.get()).binary(Binary::Remainder, &number.constant(10.0));
        writer.push(code, digit + character(b'0'));
        code.set(unit, unit.get() / 10.0);
    });
}

fn write_float(code: &mut Code, writer: &TextWriter, number: &Scalar, powers: Operand) {
    let size = number.abs();
    // The reciprocal tells the sign of a zero.
    let is_negative = number.less(0.0) | number.reciprocal().less(0.0);
    code.when(is_negative, |code| writer.push_str(code, "-"));
    code.when(number.is_nan(), |code| writer.push_str(code, "NaN"));
    code.when(size.equal(f64::INFINITY), |code| writer.push_str(code, "INF"));
    code.when(size.equal(0.0), |code| writer.push_str(code, "0"));
    code.when(size.greater(0.0) & size.less(f64::INFINITY), |code| {
        let (digits, exponent) = leading_digits(code, &size, powers);
        let is_scientific = exponent.less(-4.0) | exponent.greater_or_equal(f64::from(DIGITS));
        // The power of ten of the next digit to write.
        let power = code.variable(exponent.constant(0.0).when(&is_scientific, &exponent));
        code.when(power.get().less(0.0), |code| {
            writer.push_str(code, "0.");
            let zeros = code.remember(Size::from(-1) - power.size());
            code.for_each(zeros, |code, _| writer.push_str(code, "0"));
        });
        let unit = code.counter(10i64.pow(DIGITS as u32 - 1));
        code.as_long_as(digits.get().greater(0.0) | power.get().greater_or_equal(0.0), |code| {
            writer.push(code, digits.get() / unit.get() + character(b'0'));
            code.set(digits, digits.get().binary(Binary::Remainder, &unit.get()));
            code.set(unit, unit.get() / 10.0);
            let starts_fraction = power.get().equal(0.0) & digits.get().greater(0.0);
            code.when(starts_fraction, |code| writer.push_str(code, "."));
            code.set(power, power.get() - 1.0);
        });
        code.when(is_scientific, |code| {
            writer.push_str(code, "e");
            let minus = exponent.constant(character(b'-'));
            writer.push(code, minus.when(&exponent.less(0.0), character(b'+')));
            code.when(exponent.abs().less(10.0), |code| writer.push_str(code, "0"));
            write_integer(code, writer, exponent.abs());
        });
    });
}

/// A positive number rounded to [`DIGITS`] digits, and the power of ten of the first.
fn leading_digits(code: &mut Code, size: &Scalar, powers: Operand) -> (Variable, Scalar) {
    let too_many = 10f64.powi(DIGITS);
    // The estimate is low on purpose, and rises until the digits fit.
    let estimate = (size.log() * std::f64::consts::LOG10_E).floor().cast(I64) - 2.0;
    let exponent = code.variable(estimate);
    let digits = code.counter(too_many as i64);
    code.as_long_as(digits.get().greater_or_equal(too_many), |code| {
        code.increment(exponent);
        let shift = exponent.get().negated() + f64::from(DIGITS - 1);
        let power = PowerOfTen::at(code, powers, &shift);
        let [nearest, rest] = power.times_fives(code, [size * &power.twos, size.constant(0.0)]);
        // Where the nearest double is a half, the rest decides, unless it is only noise.
        let is_near_tie = (&nearest - nearest.floor()).equal(0.5) & rest.abs().greater(1e-18);
        let nudge = rest.constant(0.25).when(&rest.greater(0.0), -0.25).when(&is_near_tie, 0.0);
        code.set(digits, (nearest + nudge).round().cast(I64));
    });
    (digits, exponent.get())
}
