package migx;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.function.IntToLongFunction;

/**
 * A compiled model. Opening and inspecting one is safe for any bytes. Any number of threads may use
 * it, and its sessions go on working after it is closed.
 */
public final class Bundle implements AutoCloseable {
    private final Handle handle;
    private final String digest;
    private final List<String> entries;
    private final List<TensorInfo> inputs;
    private final List<TensorInfo> outputs;
    private final Metadata metadata;

    private Bundle(long bundle) {
        digest = Native.text(Native.bundleDigest(bundle));
        entries = Native.texts(position -> Native.bundleEntryName(bundle, position));
        inputs = ports(position -> Native.bundleInput(bundle, position));
        outputs = ports(position -> Native.bundleOutput(bundle, position));
        metadata = new Metadata(bundle);
        handle = new Handle("bundle", bundle, Native::bundleFree);
    }

    /**
     * Maps a file, and checks all but its weights. While it is in use the file may be deleted or
     * replaced by a rename, but not rewritten in place.
     */
    public static Bundle open(Path path) {
        return new Bundle(Native.bundleOpen(Native.path(path)));
    }

    /**
     * As {@link #open}, but only if one of the keys has signed every byte of the file.
     *
     * @param keys the text of one or more OpenSSH {@code .pub} files
     */
    public static Bundle openSigned(Path path, String keys) {
        return new Bundle(Native.bundleOpenSigned(Native.path(path), Native.string(keys)));
    }

    /** Copies a bundle from memory, such as a resource's bytes. */
    public static Bundle of(byte[] bytes) {
        return new Bundle(Native.bundleFromMemory(bytes, bytes.length));
    }

    /** The names of the file's models. A bundle that was just opened stands for the first. */
    public List<String> entries() {
        return entries;
    }

    /** Makes a bundle for the model of this name in the same file. Each is closed by itself. */
    public Bundle withEntry(String name) {
        byte[] wanted = Native.string(name);
        return new Bundle(handle.apply(bundle -> Native.bundleWithEntry(bundle, wanted)));
    }

    /** The 64 hexadecimal digits that identify the bundle. */
    public String digest() {
        return digest;
    }

    /** Checks the weights too. */
    public void verify() {
        handle.accept(bundle -> Native.bundleVerify(bundle, null));
    }

    /** Checks the weights, and that this is the bundle with the digest that its build printed. */
    public void expectDigest(String expected) {
        handle.accept(bundle -> Native.bundleVerify(bundle, Native.string(expected)));
    }

    /** What a run takes. */
    public List<TensorInfo> inputs() {
        return inputs;
    }

    /** What a run gives. */
    public List<TensorInfo> outputs() {
        return outputs;
    }

    /** The model's properties, producer, version and description. */
    public Metadata metadata() {
        return metadata;
    }

    @Override
    public void close() {
        handle.close();
    }

    Handle handle() {
        return handle;
    }

    private static List<TensorInfo> ports(IntToLongFunction portAt) {
        List<TensorInfo> ports = new ArrayList<>();
        while (portAt.applyAsLong(ports.size()) != 0) {
            ports.add(new TensorInfo(portAt.applyAsLong(ports.size())));
        }
        return List.copyOf(ports);
    }
}
