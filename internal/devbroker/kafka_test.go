package devbroker

import "testing"

func TestKafkaVersion(t *testing.T) {
	for value, want := range map[string]string{"": kafkaVersion, "4.4.0": "4.4.0", "4.1": "", "../4.1.2": "", "4.1.2</version>": ""} {
		t.Setenv(KafkaVersionEnv, value)
		if a, err := kafkaArtifact(); (err != nil) != (want == "") || err == nil && a != (artifact{"org.apache.kafka", "kafka_2.13", want}) {
			t.Errorf("%q gave %v and %v, want the version %q", value, a, err, want)
		}
	}
}
