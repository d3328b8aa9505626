package migx;

import java.util.ArrayList;
import java.util.List;

/** An input or an output of a model. */
public final class TensorInfo {
    private final String name;
    private final ElementType type;
    private final List<Dimension> shape;

    /** Copies a {@code migx_tensor_info}. */
    TensorInfo(long port) {
        name = Native.text(Native.portName(port));
        type = ElementType.numbered(Native.portElement(port));
        List<Dimension> axes = new ArrayList<>();
        for (int axis = 0; axis < Native.portRank(port); axis++) {
            axes.add(new Dimension(Native.text(Native.dimensionName(port, axis)),
                Native.dimensionMinimum(port, axis), Native.dimensionMaximum(port, axis)));
        }
        shape = List.copyOf(axes);
    }

    /** Its name in the model. */
    public String name() {
        return name;
    }

    /** The type of its elements. */
    public ElementType type() {
        return type;
    }

    /** Its axes. */
    public List<Dimension> shape() {
        return shape;
    }

    @Override
    public String toString() {
        return name + ": " + type + shape;
    }
}
