import java.io.FileReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's Java client behind the command line that tests/test_secured_clients.py describes. */
public final class SecuredClient {
    private SecuredClient() {}

    public static void main(String[] files) throws Exception {
        for (String file : files) {
            Properties settings = new Properties();
            try (var reader = new FileReader(file)) {
                settings.load(reader);
            }
            roundTrip(settings);
        }
    }

    private static void roundTrip(Properties settings) throws Exception {
        String topic = (String) settings.remove("topic");
        long pause = Long.parseLong((String) settings.remove("pause.ms"));
        try (var producer =
                new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>(topic, "first")).get();
            Thread.sleep(pause);
            producer.send(new ProducerRecord<>(topic, "second")).get();
        }
        try (var consumer =
                new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            var partition = new TopicPartition(topic, 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, 0);
            while (consumer.position(partition) < 2) {
                consumer.poll(Duration.ofMillis(100)).forEach(it -> System.out.println(it.value()));
            }
        }
    }
}
