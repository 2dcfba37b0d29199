import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** One idempotent producer that sends each line of a named pipe. Arguments: SERVERS TOPIC PIPE. */
public final class LineProducer {
    private LineProducer() {}

    public static void main(String[] args)
            throws ExecutionException, InterruptedException, IOException {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("enable.idempotence", true);
        var serializer = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, serializer, serializer);
                var reader = Files.newBufferedReader(Path.of(args[2]))) {
            for (String line = reader.readLine(); line != null; line = reader.readLine()) {
                producer.send(new ProducerRecord<>(args[1], line)).get();
                System.out.println("acknowledged " + line);
            }
        }
    }
}
