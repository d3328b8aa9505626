package migx;

import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentLinkedDeque;

/**
 * A bundle's weights and kernels on one device. Any number of threads may run it at once.
 *
 * <p>Runs execute the bundle's machine code, so it needs the trust that a native library does.
 */
public final class Session implements AutoCloseable {
    private static final long NO_STATE = 0;

    private final Handle handle;
    /** For {@code runInto}: one for each such run that has been in progress at once. */
    private final Deque<Long> idleContexts;
    private final List<TensorInfo> inputs;
    private final List<TensorInfo> outputs;
    private final Metadata metadata;

    /** Loads a bundle on the best device. */
    public Session(Bundle bundle) {
        this(bundle, Map.of());
    }

    /** Loads a bundle, with options as in migx.h, such as {@code Map.of("threads", "2")}. */
    public Session(Bundle bundle, Map<String, String> options) {
        inputs = bundle.inputs();
        outputs = bundle.outputs();
        metadata = bundle.metadata();
        // The cleaner must not hold `this`, which would then never become unreachable.
        Deque<Long> contexts = new ConcurrentLinkedDeque<>();
        idleContexts = contexts;
        handle = new Handle("session", load(bundle, options), session -> {
            contexts.forEach(Native::contextFree);
            Native.sessionFree(session);
        });
    }

    /** Loads the bundle in a file on the best device. */
    public static Session open(Path path) {
        return open(path, Map.of());
    }

    /** Loads the bundle in a file, with options. */
    public static Session open(Path path, Map<String, String> options) {
        try (Bundle bundle = Bundle.open(path)) {
            return new Session(bundle, options);
        }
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

    /** The chosen target, such as {@code cuda:sm_90}. */
    public String target() {
        return Native.text(handle.apply(Native::sessionTarget));
    }

    /** Makes an empty state, for a bundle that was built with {@code --state}. */
    public State newState() {
        return new State(handle.apply(Native::stateNew));
    }

    /** Runs the model, and gives its outputs, in their order, in new tensors. */
    public Map<String, Tensor> run(Map<String, Tensor> feed) {
        return run(new Feed(feed), NO_STATE);
    }

    /** As {@link #run(Map)}. The run continues from the state, and advances it. */
    public Map<String, Tensor> run(Map<String, Tensor> feed, State state) {
        return state.handle().apply(pointer -> run(new Feed(feed), pointer));
    }

    /**
     * Runs the model into a direct buffer for each output, from its position on, with no copy. A
     * buffer may be longer than is needed. Gives tensors that share their memory.
     */
    public Map<String, Tensor> runInto(Map<String, Tensor> feed, Map<String, ByteBuffer> buffers) {
        return runInto(new Feed(feed), buffers, NO_STATE);
    }

    /** As {@link #runInto(Map, Map)}. The run continues from the state, and advances it. */
    public Map<String, Tensor> runInto(
            Map<String, Tensor> feed, Map<String, ByteBuffer> buffers, State state) {
        return state.handle().apply(pointer -> runInto(new Feed(feed), buffers, pointer));
    }

    /** Runs that are in progress finish first, and later ones are refused. It does not wait. */
    @Override
    public void close() {
        handle.close();
    }

    private static long load(Bundle bundle, Map<String, String> options) {
        long settings = Native.optionsNew();
        try {
            options.forEach((name, value) ->
                Native.optionsSet(settings, Native.string(name), Native.string(value)));
            return bundle.handle().apply(pointer -> Native.sessionNew(pointer, settings));
        } finally {
            Native.optionsFree(settings);
        }
    }

    private Map<String, Tensor> run(Feed feed, long state) {
        long results = handle.apply(session ->
            Native.run(session, state, feed.names, feed.elements, feed.shapes, feed.buffers));
        try {
            // Copies, since the garbage collector would not feel the weight of libmigx's memory.
            Map<String, Tensor> tensors = new LinkedHashMap<>();
            for (int position = 0; position < outputs.size(); position++) {
                TensorInfo output = outputs.get(position);
                long[] shape = Native.outputShape(results, position);
                Tensor tensor = Tensor.allocate(output.type(), shape);
                Native.outputCopy(results, position, tensor.buffer());
                tensors.put(output.name(), tensor);
            }
            return tensors;
        } finally {
            Native.outputsFree(results);
        }
    }

    private Map<String, Tensor> runInto(Feed feed, Map<String, ByteBuffer> buffers, long state) {
        List<String> names = outputs.stream().map(TensorInfo::name).toList();
        if (!buffers.keySet().containsAll(names) || !names.containsAll(buffers.keySet())) {
            throw new IllegalArgumentException(
                "found buffers for " + buffers.keySet() + ", expected " + names);
        }
        ByteBuffer[] places = outputs.stream()
            .map(output -> place(output, buffers.get(output.name())))
            .toArray(ByteBuffer[]::new);
        long[][] shapes = handle.apply(session -> {
            Long idle = idleContexts.poll();
            long context = idle == null ? Native.contextNew(session) : idle;
            try {
                return Native.runInto(
                    context, state, feed.names, feed.elements, feed.shapes, feed.buffers, places);
            } finally {
                idleContexts.push(context);
            }
        });
        Map<String, Tensor> tensors = new LinkedHashMap<>();
        for (int position = 0; position < places.length; position++) {
            ElementType type = outputs.get(position).type();
            tensors.put(names.get(position), Tensor.wrap(type, places[position], shapes[position]));
        }
        return tensors;
    }

    private static ByteBuffer place(TensorInfo output, ByteBuffer buffer) {
        Tensor.checkUsable(output.type(), buffer);
        // Writing to a read-only mapping of a file would end the process.
        if (buffer.isReadOnly()) {
            throw new IllegalArgumentException("the buffer for " + output.name() + " is read-only");
        }
        return buffer.slice().order(buffer.order());
    }
}
