server:
  port: 8080
spring:
  artemis:
    broker-url: tcp://localhost:61616
    user: orders
    password: ${BROKER_PASSWORD:hunter2}
  jms:
    listener:
      min-concurrency: 2
      max-concurrency: 4
---
spring:
  config:
    activate:
      on-profile: prod
  artemis:
    brokerUrl: (tcp://a:61616,tcp://b:61616)?ha=true&reconnectAttempts=-1
