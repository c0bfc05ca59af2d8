    /** Turns the PEM files into tls/broker.jks, which is both key store and trust store. */
    static void writeKeyStore() throws Exception {
        var x509 = CertificateFactory.getInstance("X.509");
        var authority = x509.generateCertificate(new FileInputStream("tls/ca.pem"));
        var certificate = x509.generateCertificate(new FileInputStream("tls/broker.pem"));
        var der = Base64.getMimeDecoder().decode(Files.readString(Path.of("tls/broker.key")).replaceAll("-----.*-----", ""));
        var key = KeyFactory.getInstance("EC").generatePrivate(new PKCS8EncodedKeySpec(der));
        var password = "{{.Admin.Password}}".toCharArray();
        var store = KeyStore.getInstance("JKS");
        store.load(null, null);
        store.setCertificateEntry("authority", authority);
        store.setKeyEntry("broker", key, password, new Certificate[] {certificate});
        try (var out = Files.newOutputStream(Path.of("tls/broker.jks"))) {
            store.store(out, password);
        }
    }
{{- define "keystore imports" -}}
import java.io.FileInputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;
{{- end -}}
