import java.io.File;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;
import org.apache.activemq.artemis.spi.core.security.ActiveMQJAASSecurityManager;

/** Runs Artemis on etc/broker.xml, with the users of the JAAS domain in etc/login.config. */
public class Artemis {
    public static void main(String[] args) throws Exception {
        new EmbeddedActiveMQ()
            .setConfigResourcePath(new File("etc/broker.xml").toURI().toString())
            .setSecurityManager(new ActiveMQJAASSecurityManager("activemq"))
            .start();
        Thread.currentThread().join();
    }
}
