import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.*;

/** The app that views.py takes over from. Arguments: application id, bootstrap servers, state directory. */
public class Views {
    public static void main(String[] arguments) {
        String id = arguments[0];
        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream(id + ".views")
            .selectKey((visitor, page) -> page)
            .repartition(Repartitioned.as("by-page"))
            .merge(builder.stream(id + ".previews"))
            .groupByKey()
            .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), Duration.ofSeconds(20)))
            .count(Materialized.as("per-window"))
            .toStream((window, count) -> window.key() + "@" + window.window().start())
            .to(id + ".per-window", Produced.valueSerde(Serdes.Long()));

        Properties properties = new Properties();
        properties.put("application.id", id);
        properties.put("bootstrap.servers", arguments[1]);
        properties.put("state.dir", arguments[2]);
        properties.put("processing.guarantee", "exactly_once_v2");
        properties.put("default.key.serde", Serdes.StringSerde.class);
        properties.put("default.value.serde", Serdes.StringSerde.class);
        properties.put("session.timeout.ms", 6000);
        properties.put("heartbeat.interval.ms", 500);
        // So that it reads the repartition topic only as far as there are previews, which leaves a backlog there.
        properties.put("max.task.idle.ms", Duration.ofDays(1).toMillis());
        KafkaStreams streams = new KafkaStreams(builder.build(), properties);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
