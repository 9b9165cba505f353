import java.io.*;
import java.security.KeyStore;
import java.security.cert.*;

/** Writes the certificates of a PEM bundle, together with this JDK's own, where this JDK looks first. */
public class Trust {
    public static void main(String[] arguments) throws Exception {
        File security = new File(System.getProperty("java.home"), "lib/security");
        KeyStore own = KeyStore.getInstance(new File(security, "cacerts"), (char[]) null);
        KeyStore all = KeyStore.getInstance("JKS");
        all.load(null, null);
        for (String alias : java.util.Collections.list(own.aliases())) {
            all.setCertificateEntry(alias, own.getCertificate(alias));
        }
        try (InputStream bundle = new FileInputStream(arguments[0])) {
            for (Certificate certificate : CertificateFactory.getInstance("X.509").generateCertificates(bundle)) {
                all.setCertificateEntry("machine-" + all.size(), certificate);
            }
        }
        try (OutputStream file = new FileOutputStream(new File(security, "jssecacerts"))) {
            all.store(file, "changeit".toCharArray());
        }
    }
}
