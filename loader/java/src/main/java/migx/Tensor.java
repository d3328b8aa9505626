package migx;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.util.Arrays;

/**
 * A dense, row-major tensor on a direct buffer. The garbage collector frees it, so it needs no
 * closing and outlives its session.
 */
public final class Tensor {
    private final ElementType type;
    private final long[] shape;
    /** Holds just the tensor. It never leaves the package, so its position and limit stay. */
    private final ByteBuffer buffer;

    private Tensor(ElementType type, ByteBuffer buffer, long[] shape) {
        this.type = type;
        this.buffer = buffer;
        this.shape = shape;
    }

    /** Makes a tensor of zeros. */
    public static Tensor allocate(ElementType type, long... shape) {
        ByteBuffer buffer = ByteBuffer.allocateDirect(byteCount(type, shape));
        return wrap(type, buffer.order(ByteOrder.nativeOrder()), shape);
    }

    /**
     * Shares the memory of a direct buffer in the machine's byte order, from its position on.
     * Nothing is copied.
     */
    public static Tensor wrap(ElementType type, ByteBuffer buffer, long... shape) {
        long[] sizes = shape.clone();
        int bytes = byteCount(type, sizes);
        checkUsable(type, buffer);
        if (buffer.remaining() < bytes) {
            throw new IllegalArgumentException("the buffer has " + buffer.remaining()
                + " bytes left, but " + describe(type, sizes) + " takes " + bytes);
        }
        return new Tensor(type, buffer.slice(buffer.position(), bytes), sizes);
    }

    /** Copies an array into a new float32 tensor. */
    public static Tensor of(float[] elements, long... shape) {
        Tensor tensor = allocateFor(elements.length, ElementType.FLOAT32, shape);
        tensor.floats().put(elements);
        return tensor;
    }

    /** Copies an array into a new float64 tensor. */
    public static Tensor of(double[] elements, long... shape) {
        Tensor tensor = allocateFor(elements.length, ElementType.FLOAT64, shape);
        tensor.doubles().put(elements);
        return tensor;
    }

    /** Copies an array into a new int32 tensor. */
    public static Tensor of(int[] elements, long... shape) {
        Tensor tensor = allocateFor(elements.length, ElementType.INT32, shape);
        tensor.ints().put(elements);
        return tensor;
    }

    /** Copies an array into a new int64 tensor. */
    public static Tensor of(long[] elements, long... shape) {
        Tensor tensor = allocateFor(elements.length, ElementType.INT64, shape);
        tensor.longs().put(elements);
        return tensor;
    }

    /** The type of its elements. */
    public ElementType type() {
        return type;
    }

    /** The size of each axis. */
    public long[] shape() {
        return shape.clone();
    }

    /** A new view of its memory, whatever its type, in the machine's byte order. */
    public ByteBuffer bytes() {
        return buffer.duplicate().order(ByteOrder.nativeOrder());
    }

    /** A new view of a float32 tensor. */
    public FloatBuffer floats() {
        return bytesOf(ElementType.FLOAT32).asFloatBuffer();
    }

    /** A new view of a float64 tensor. */
    public DoubleBuffer doubles() {
        return bytesOf(ElementType.FLOAT64).asDoubleBuffer();
    }

    /** A new view of an int32 tensor. */
    public IntBuffer ints() {
        return bytesOf(ElementType.INT32).asIntBuffer();
    }

    /** A new view of an int64 tensor. */
    public LongBuffer longs() {
        return bytesOf(ElementType.INT64).asLongBuffer();
    }

    @Override
    public String toString() {
        return describe(type, shape);
    }

    /** For native code, which goes by its address and capacity. */
    ByteBuffer buffer() {
        return buffer;
    }

    static void checkUsable(ElementType type, ByteBuffer buffer) {
        if (!buffer.isDirect()) {
            throw new IllegalArgumentException(
                "the buffer is not direct; make it with ByteBuffer.allocateDirect");
        }
        // Java's buffers are big-endian unless told otherwise, which would garble every number.
        if (type.bits() > Byte.SIZE && buffer.order() != ByteOrder.nativeOrder()) {
            throw new IllegalArgumentException("the buffer is " + buffer.order()
                + "; call order(ByteOrder.nativeOrder()) before using it");
        }
    }

    private ByteBuffer bytesOf(ElementType wanted) {
        if (type != wanted) {
            throw new IllegalStateException("the tensor is " + type + ", not " + wanted);
        }
        return bytes();
    }

    private static Tensor allocateFor(int count, ElementType type, long[] shape) {
        if (byteCount(type, shape) != (long) count * type.bits() / Byte.SIZE) {
            throw new IllegalArgumentException(
                count + " elements do not make " + describe(type, shape));
        }
        return allocate(type, shape);
    }

    private static int byteCount(ElementType type, long[] shape) {
        // A double cannot overflow here, and is exact within the limit.
        double bits = type.bits();
        for (long size : shape) {
            if (size < 0) {
                throw new IllegalArgumentException(describe(type, shape) + " has a negative size");
            }
            bits *= size;
        }
        double bytes = Math.ceil(bits / Byte.SIZE);
        if (bytes > Integer.MAX_VALUE) {
            throw new IllegalArgumentException(
                describe(type, shape) + " does not fit a buffer, which holds under 2 GiB");
        }
        return (int) bytes;
    }

    private static String describe(ElementType type, long[] shape) {
        return type + Arrays.toString(shape);
    }
}
