package migx;

import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** What a model says about itself. A text that it leaves out is empty. */
public final class Metadata {
    /** The order in which native code gives them. Each property's key and value follow. */
    private enum Text {
        PRODUCER_NAME, PRODUCER_VERSION, DOMAIN, DESCRIPTION, GRAPH_NAME, GRAPH_DESCRIPTION
    }

    private final long version;
    private final List<String> texts;
    private final Map<String, String> properties = new LinkedHashMap<>();

    Metadata(long bundle) {
        version = Native.metadataVersion(bundle);
        texts = Native.texts(position -> Native.metadataText(bundle, position));
        for (int key = Text.values().length; key < texts.size(); key += 2) {
            properties.put(texts.get(key), texts.get(key + 1));
        }
    }

    /** Such as a classifier's labels, in order of their keys. */
    public Map<String, String> properties() {
        return Collections.unmodifiableMap(properties);
    }

    /** The tool that wrote the model. */
    public String producerName() {
        return text(Text.PRODUCER_NAME);
    }

    /** That tool's version. */
    public String producerVersion() {
        return text(Text.PRODUCER_VERSION);
    }

    /** The model's namespace, such as org.example. */
    public String domain() {
        return text(Text.DOMAIN);
    }

    /** The model's own version. */
    public long version() {
        return version;
    }

    /** The model's documentation. */
    public String description() {
        return text(Text.DESCRIPTION);
    }

    /** The name of its main graph. */
    public String graphName() {
        return text(Text.GRAPH_NAME);
    }

    /** The documentation of its main graph. */
    public String graphDescription() {
        return text(Text.GRAPH_DESCRIPTION);
    }

    private String text(Text which) {
        return texts.get(which.ordinal());
    }
}
