import java.io.File;
{{template "keystore imports"}}
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;
import org.apache.activemq.artemis.spi.core.security.ActiveMQJAASSecurityManager;

/** Runs Artemis on etc/broker.xml, with the users of the JAAS domain in etc/login.config. */
public class Artemis {
    public static void main(String[] args) throws Exception {
        writeKeyStore();
        new EmbeddedActiveMQ()
            .setConfigResourcePath(new File("etc/broker.xml").toURI().toString())
            .setSecurityManager(new ActiveMQJAASSecurityManager("activemq"))
            .start();
        Thread.currentThread().join();
    }

{{template "keystore.java" .}}
}
