# The Java service's own configuration, unchanged.
spring:
  artemis:
    broker-url: ${ARTEMIS_URL:tcp://localhost:61616}
    user: ${ARTEMIS_USER:billing}
    password: ${ARTEMIS_PASSWORD:}
  jms:
    listener:
      session:
        transacted: true
      min-concurrency: 2
      max-concurrency: 2
    template:
      delivery-mode: persistent
      priority: 6
