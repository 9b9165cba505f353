import java.io.FileReader;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;

/** The application under test, as counting.py is for Tailrace. The one argument is a properties file. */
public class Counting {
    public static void main(String[] arguments) throws Exception {
        Properties properties = new Properties();
        try (FileReader file = new FileReader(arguments[0])) {
            properties.load(file);
        }
        String run = System.getenv("RUN");
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream(System.getenv("INPUT"), Consumed.with(Serdes.String(), Serdes.ByteArray()))
                .groupByKey()
                .count(Materialized.as("counts"))
                .toStream()
                .mapValues(count -> run + " " + count)
                .to(System.getenv("OUTPUT"), Produced.with(Serdes.String(), Serdes.String()));

        KafkaStreams streams = new KafkaStreams(builder.build(), properties);
        streams.setStateListener((now, before) -> System.out.println(run + " is " + now));
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            if (System.getenv("LEAVE_GROUP") == null) {
                streams.close();
            } else {
                streams.close(CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
            }
        }));
        streams.start();
    }
}
