import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.KTable;

/**
 * Counts the records of the topic "words" by their value, joins the counts with the table "labels",
 * and writes every change to "counts" as "WORD LABEL COUNT". Takes the brokers and a directory.
 */
public final class StreamsApplication {
    private StreamsApplication() {}

    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("application.id", "counter");
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[1]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("replication.factor", 3);
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("session.timeout.ms", 10_000);

        StreamsBuilder builder = new StreamsBuilder();
        KTable<String, String> labels = builder.table("labels");
        builder.<String, String>stream("words")
                .groupBy((key, word) -> word)
                .count()
                .join(labels, (count, label) -> label + " " + count)
                .toStream()
                .mapValues((word, rest) -> word + " " + rest)
                .to("counts");

        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.REPLACE_THREAD);
        streams.start();
    }
}
