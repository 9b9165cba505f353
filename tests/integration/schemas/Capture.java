import io.apicurio.registry.serde.SerdeConfig;
import io.apicurio.registry.serde.avro.AvroKafkaSerializer;
import io.debezium.data.VariableScaleDecimal;
import io.debezium.time.*;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.*;
import java.util.*;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.connect.data.Decimal;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaBuilder;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Writes a file of changes to rows as Debezium's events: through Connect's JsonConverter with and without its envelope,
 * and through an Avro serializer. Each line is a table, an op, an id and then the row's other columns.
 */
public class Capture {
    static String prefix;
    static KafkaProducer<byte[], byte[]> producer;

    public static void main(String[] arguments) throws Exception {
        prefix = arguments[0];
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[1]);
        producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        var avroKeys = avro(arguments[2], true);
        var avroValues = avro(arguments[2], false);
        List<String> lines = Files.readAllLines(Path.of(arguments[3]));
        for (int n = 0; n < lines.size(); n++) {
            if (n == lines.size() / 2) {
                avroValues = avro(arguments[2], false); // a serializer keeps each topic's schema for a while
            }
            String[] change = lines.get(n).split(" ");
            sendJson("enveloped", json(true, "BASE64"), change);
            sendJson("bare", json(false, "BASE64"), change);
            sendAvro(avroKeys, avroValues, change, n >= lines.size() / 2);
        }
        Struct types = everyType();
        for (String decimals : List.of("BASE64", "NUMERIC")) {
            send("types", null, json(true, decimals).fromConnectData("", types.schema(), types), false);
        }
        producer.close();
        System.exit(0);
    }

    static void send(String topic, byte[] key, byte[] value, boolean isDelete) {
        producer.send(new ProducerRecord<>(prefix + "." + topic, key, value), Capture::stopIfLost);
        if (isDelete) {
            producer.send(new ProducerRecord<>(prefix + "." + topic, key, null), Capture::stopIfLost);
        }
    }

    /** Otherwise the test would wait in vain for totals that count the record. */
    static void stopIfLost(Object metadata, Exception error) {
        if (error != null) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    static JsonConverter json(boolean enveloped, String decimals) {
        return CONVERTERS.computeIfAbsent(enveloped + decimals, unused -> {
            JsonConverter converter = new JsonConverter();
            converter.configure(Map.of("schemas.enable", enveloped, "decimal.format", decimals), false);
            return converter;
        });
    }

    static final Map<String, JsonConverter> CONVERTERS = new HashMap<>();

    static void sendJson(String form, JsonConverter converter, String[] change) {
        String table = change[0], op = change[1];
        int id = Integer.parseInt(change[2]);
        SchemaBuilder columns = SchemaBuilder.struct().name(table + ".Value").optional().field("id", Schema.INT32_SCHEMA);
        Schema row = (table.equals("orders")
            ? columns.field("customer_id", Schema.INT32_SCHEMA).field("total", Decimal.schema(2))
            : columns.field("country", Schema.STRING_SCHEMA)).build();
        Schema event = SchemaBuilder.struct().name(table + ".Envelope")
            .field("before", row).field("after", row).field("op", Schema.STRING_SCHEMA).build();
        Struct columnValues = new Struct(row).put("id", id);
        if (table.equals("orders")) {
            columnValues.put("customer_id", Integer.parseInt(change[3])).put("total", new BigDecimal(change[4]));
        } else {
            columnValues.put("country", change[3]);
        }
        Struct value = new Struct(event).put(op.equals("d") ? "before" : "after", columnValues).put("op", op);
        Schema key = SchemaBuilder.struct().name(table + ".Key").field("id", Schema.INT32_SCHEMA).build();
        byte[] keyBytes = converter.fromConnectData("", key, new Struct(key).put("id", id));
        send(form + "." + table, keyBytes, converter.fromConnectData("", event, value), op.equals("d"));
    }

    /** In Confluent's wire format: a zero byte, then the id by which that API knows the schema. */
    static AvroKafkaSerializer<GenericRecord> avro(String registry, boolean isKey) {
        AvroKafkaSerializer<GenericRecord> serializer = new AvroKafkaSerializer<>();
        serializer.configure(new HashMap<>(Map.of(
            SerdeConfig.REGISTRY_URL, registry,
            SerdeConfig.AUTO_REGISTER_ARTIFACT, "true",
            SerdeConfig.ENABLE_HEADERS, "false",
            SerdeConfig.ENABLE_CONFLUENT_ID_HANDLER, "true",
            SerdeConfig.USE_ID, "contentId")), isKey);
        return serializer;
    }

    /** Once `isWider`, the table has gained a column. */
    static void sendAvro(
        AvroKafkaSerializer<GenericRecord> keys, AvroKafkaSerializer<GenericRecord> values, String[] change, boolean isWider
    ) {
        String table = change[0], op = change[1], topic = prefix + ".avro." + table;
        String columns = table.equals("orders")
            ? "{'name':'customer_id','type':'int'},"
                + "{'name':'total','type':{'type':'bytes','logicalType':'decimal','precision':30,'scale':2}}"
            : "{'name':'country','type':'string'}";
        if (isWider) {
            columns += ",{'name':'note','type':['null','string'],'default':null}";
        }
        var keySchema = parse("{'type':'record','name':'Key','namespace':'%s','connect.name':'%1$s.Key',"
            + "'fields':[{'name':'id','type':'int'}]}", table, "");
        var event = parse("{'type':'record','name':'Envelope','namespace':'%s','fields':["
            + "{'name':'before','type':['null',{'type':'record','name':'Value','fields':[{'name':'id','type':'int'},%s]}]},"
            + "{'name':'after','type':['null','Value']},{'name':'op','type':'string'}]}", table, columns);
        GenericRecord key = new GenericData.Record(keySchema), value = new GenericData.Record(event);
        GenericRecord row = new GenericData.Record(event.getField("before").schema().getTypes().get(1));
        key.put("id", Integer.parseInt(change[2]));
        row.put("id", key.get("id"));
        if (table.equals("orders")) {
            row.put("customer_id", Integer.parseInt(change[3]));
            row.put("total", ByteBuffer.wrap(new BigDecimal(change[4]).unscaledValue().toByteArray()));
        } else {
            row.put("country", change[3]);
        }
        if (isWider) {
            row.put("note", "new");
        }
        value.put(op.equals("d") ? "before" : "after", row);
        value.put("op", op);
        send("avro." + table, keys.serialize(topic, key), values.serialize(topic, value), op.equals("d"));
    }

    static org.apache.avro.Schema parse(String template, String table, String columns) {
        return new org.apache.avro.Schema.Parser().parse(template.formatted(table, columns).replace('\'', '"'));
    }

    /** One instant and one amount, in each logical type, by Connect's and Debezium's own conversions. */
    static Struct everyType() {
        LocalDateTime at = LocalDateTime.parse("1969-07-20T20:17:40.123456789");
        OffsetDateTime zoned = at.withNano(123456000).atOffset(ZoneOffset.UTC);
        BigDecimal amount = new BigDecimal("-12345678901234567890123456789.10");
        Schema variable = VariableScaleDecimal.schema();
        Object[][] fields = {
            {"decimal", Decimal.schema(2), amount},
            {"variable", variable, VariableScaleDecimal.fromLogical(variable, amount)},
            {"map", SchemaBuilder.map(Schema.INT32_SCHEMA, Decimal.schema(2)).build(), Map.of(7, amount)},
            {"bytes", Schema.BYTES_SCHEMA, new byte[] {-1, 0}},
            {"connect_date", org.apache.kafka.connect.data.Date.SCHEMA,
                java.util.Date.from(at.toLocalDate().atStartOfDay().toInstant(ZoneOffset.UTC))},
            {"connect_time", org.apache.kafka.connect.data.Time.SCHEMA,
                new java.util.Date(at.toLocalTime().toNanoOfDay() / 1_000_000)},
            {"connect_timestamp", org.apache.kafka.connect.data.Timestamp.SCHEMA, java.util.Date.from(zoned.toInstant())},
            {"date", io.debezium.time.Date.schema(), io.debezium.time.Date.toEpochDay(at, null)},
            {"time", Time.schema(), Time.toMilliOfDay(at, false)},
            {"micro_time", MicroTime.schema(), MicroTime.toMicroOfDay(at, false)},
            {"nano_time", NanoTime.schema(), NanoTime.toNanoOfDay(at, false)},
            {"timestamp", Timestamp.schema(), Timestamp.toEpochMillis(at, null)},
            {"micro_timestamp", MicroTimestamp.schema(), MicroTimestamp.toEpochMicros(zoned.toLocalDateTime(), null)},
            {"nano_timestamp", NanoTimestamp.schema(), NanoTimestamp.toEpochNanos(at, null)},
            {"zoned_timestamp", ZonedTimestamp.schema(), ZonedTimestamp.toIsoString(zoned, ZoneOffset.UTC, null, null)},
            {"zoned_time", ZonedTime.schema(), ZonedTime.toIsoString(zoned.toOffsetTime(), ZoneOffset.UTC, null)},
            {"iso_date", IsoDate.schema(), IsoDate.toIsoString(at, null)},
            {"iso_time", IsoTime.schema(), IsoTime.toIsoString(zoned.toLocalTime(), false)},
            {"iso_timestamp", IsoTimestamp.schema(), IsoTimestamp.toIsoString(zoned.toLocalDateTime(), null)},
            {"duration", MicroDuration.schema(), MicroDuration.durationMicros(0, 0, 1, 2, 3, 4.5, 30.0)},
        };
        SchemaBuilder schema = SchemaBuilder.struct();
        for (Object[] field : fields) {
            schema.field((String) field[0], (Schema) field[1]);
        }
        Struct row = new Struct(schema.build());
        for (Object[] field : fields) {
            row.put((String) field[0], field[2]);
        }
        return row;
    }
}
