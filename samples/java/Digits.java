import java.nio.file.Path;
import java.util.Map;
import migx.Session;
import migx.Tensor;

/**
 * Reads a digit with the model in ../digits.
 *
 * <pre>
 * migx-aot build ../digits/model.onnx -o digits.migx
 * java -cp migx.jar Digits.java digits.migx
 * </pre>
 */
final class Digits {
    public static void main(String[] arguments) {
        if (arguments.length != 1) {
            System.err.println("usage: java -cp migx.jar Digits.java digits.migx");
            System.exit(2);
        }
        float[] pixels = {
            1, 1, 1, 1, 1,
            0, 0, 0, 0, 1,
            0, 0, 0, 1, 0,
            0, 0, 1, 0, 0,
            0, 1, 0, 0, 0,
            0, 1, 0, 0, 0,
            0, 1, 0, 0, 0,
        };
        try (Session session = Session.open(Path.of(arguments[0]))) {
            Tensor image = Tensor.of(pixels, 1, 1, 7, 5);
            Map<String, Tensor> outputs = session.run(Map.of("image", image));
            System.out.println("the digit is " + outputs.get("digit").longs().get(0));
        }
    }
}
