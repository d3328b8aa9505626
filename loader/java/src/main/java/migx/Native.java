package migx;

import java.nio.ByteBuffer;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.function.IntFunction;

/**
 * The functions of migx.h, through migx_jni.c. They trust their arguments, which the other classes
 * check. Texts cross as bytes, since JNI's strings are not quite UTF-8.
 */
final class Native {
    private static final int ERROR_ARGUMENT = 1;

    static {
        NativeLibrary.load();
    }

    private Native() {
    }

    static byte[] string(String text) {
        return string(text, StandardCharsets.UTF_8);
    }

    /** In the encoding that Java itself gives the names of files. */
    static byte[] path(Path path) {
        Charset encoding = Charset.forName(System.getProperty("native.encoding"));
        return string(path.toFile().getPath(), encoding);
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }

    /** Reads a list that ends with null. */
    static List<String> texts(IntFunction<byte[]> textAt) {
        List<String> texts = new ArrayList<>();
        for (byte[] bytes = textAt.apply(0); bytes != null; bytes = textAt.apply(texts.size())) {
            texts.add(text(bytes));
        }
        return List.copyOf(texts);
    }

    /** Checks a number that C takes as unsigned. */
    static long size(long number) {
        if (number < 0) {
            throw new IllegalArgumentException("found " + number + ", expected 0 or more");
        }
        return number;
    }

    private static byte[] string(String text, Charset encoding) {
        if (text.indexOf('\0') >= 0) {
            throw new IllegalArgumentException("a name or an option holds a null character");
        }
        return (text + '\0').getBytes(encoding);
    }

    /** Native code calls this. */
    private static void fail(int status, byte[] message) {
        if (status == ERROR_ARGUMENT) {
            throw new IllegalArgumentException(text(message));
        }
        throw new MigxException(MigxException.Kind.of(status), text(message));
    }

    /** Native code calls this, of what costs speed but not correctness. */
    private static void warn(byte[] message) {
        System.getLogger("migx").log(System.Logger.Level.WARNING, text(message));
    }

    static native long bundleOpen(byte[] path);

    static native long bundleOpenSigned(byte[] path, byte[] keys);

    static native long bundleFromMemory(byte[] data, int length);

    static native long bundleWithEntry(long bundle, byte[] name);

    static native byte[] bundleEntryName(long bundle, int position);

    static native void bundleVerify(long bundle, byte[] digest);

    static native byte[] bundleDigest(long bundle);

    static native long bundleInput(long bundle, int position);

    static native long bundleOutput(long bundle, int position);

    static native void bundleFree(long bundle);

    static native long metadataVersion(long bundle);

    static native byte[] metadataText(long bundle, int position);

    static native byte[] portName(long port);

    static native int portElement(long port);

    static native int portRank(long port);

    static native byte[] dimensionName(long port, int axis);

    static native long dimensionMinimum(long port, int axis);

    static native long dimensionMaximum(long port, int axis);

    static native long optionsNew();

    static native void optionsSet(long options, byte[] name, byte[] value);

    static native void optionsFree(long options);

    static native long sessionNew(long bundle, long options);

    static native byte[] sessionTarget(long session);

    static native void sessionFree(long session);

    static native long run(long session, long state, byte[][] names, int[] elements,
        long[][] shapes, ByteBuffer[] inputs);

    static native long[] outputShape(long outputs, int position);

    static native void outputCopy(long outputs, int position, ByteBuffer buffer);

    static native void outputsFree(long outputs);

    static native long contextNew(long session);

    /** Gives the shapes of the outputs. */
    static native long[][] runInto(long context, long state, byte[][] names, int[] elements,
        long[][] shapes, ByteBuffer[] inputs, ByteBuffer[] outputs);

    static native void contextFree(long context);

    static native long stateNew(long session);

    static native long stateLength(long state);

    static native void stateReset(long state);

    static native void stateTruncate(long state, long length);

    static native long stateCopy(long state);

    static native void stateReorder(long state, long[] rows);

    static native void stateFree(long state);
}
