package migx;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** The inputs of one run, as the arrays that native code reads. */
final class Feed {
    final byte[][] names;
    final int[] elements;
    final long[][] shapes;
    final ByteBuffer[] buffers;

    Feed(Map<String, Tensor> inputs) {
        List<Map.Entry<String, Tensor>> entries = List.copyOf(inputs.entrySet());
        names = new byte[entries.size()][];
        elements = new int[entries.size()];
        shapes = new long[entries.size()][];
        buffers = new ByteBuffer[entries.size()];
        for (int position = 0; position < entries.size(); position++) {
            String name = entries.get(position).getKey();
            Tensor tensor = Objects.requireNonNull(entries.get(position).getValue(), name);
            names[position] = Native.string(name);
            elements[position] = tensor.type().number();
            shapes[position] = tensor.shape();
            buffers[position] = tensor.buffer();
        }
    }
}
