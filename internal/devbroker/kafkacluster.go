package devbroker

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	kafkago "github.com/segmentio/kafka-go"
)

// clusterProcesses names the process of each node. Node ids count from 1.
var clusterProcesses = []string{serverProcess, "server2", "server3"}

var kafkaCluster = broker{
	name:     "kafka-cluster",
	optional: true,
	ports:    []string{"kafka1", "kafka2", "kafka3", "controller1", "controller2", "controller3"},
	launch: func(ctx context.Context, n *node) error {
		for i := range clusterProcesses {
			if err := launchClusterNode(ctx, n, i+1); err != nil {
				return err
			}
		}
		return nil
	},
	probe: func(ctx context.Context, n *node) error {
		if err := probeCoordinators(ctx, clusterAddrs(n)[0]); err != nil {
			return err
		}
		return checkCluster(ctx, clusterAddrs(n)[0], func(p kafkago.Partition) bool { return len(p.Isr) == len(clusterProcesses) })
	},
	crash: crashClusterNode,
	exports: func(n *node) []Export {
		return []Export{{"JMS_KAFKA_CLUSTER_URL", "kafka://" + strings.Join(clusterAddrs(n), ",")}}
	},
}

func clusterAddrs(n *node) []string {
	return []string{n.addr("kafka1"), n.addr("kafka2"), n.addr("kafka3")}
}

func launchClusterNode(ctx context.Context, n *node, id int) error {
	server, err := kafkaArtifact()
	if err != nil {
		return err
	}
	jvm, err := n.jvm(ctx, "512m", server)
	if err != nil {
		return err
	}
	common, err := os.ReadFile(n.path("etc", "common.properties"))
	if err != nil {
		return err
	}
	suffix := strconv.Itoa(id)
	config, data := n.path("etc", "server"+suffix+".properties"), "data"+suffix
	err = writeFile(config, fmt.Appendf(common, "\nnode.id=%d\nlog.dirs=%s\nlisteners=PLAINTEXT://%s,CONTROLLER://%s\n",
		id, data, n.addr("kafka"+suffix), n.addr("controller"+suffix)))
	if err != nil {
		return err
	}
	if _, err := os.Stat(n.path(data, "meta.properties")); err != nil {
		if err := jvm.with("kafka.tools.StorageTool", "format", "-t", kafkaClusterID, "-c", config).run(ctx); err != nil {
			return err
		}
	}
	return n.spawn(clusterProcesses[id-1], jvm.with("kafka.Kafka", config))
}

// crashClusterNode kills the nodes in turn, one for each call. It starts the
// node again once the others have taken over its partitions.
func crashClusterNode(ctx context.Context, n *node) error {
	i := n.state.Crashes % len(clusterProcesses)
	n.state.Crashes++
	if err := n.state.Processes[clusterProcesses[i]].kill(ctx); err != nil {
		return err
	}
	n.logf("killed node %d", i+1)
	survivor := slices.Delete(clusterAddrs(n), i, i+1)[0]
	waiting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		attempt, cancel := context.WithTimeout(waiting, probeTimeout)
		err := checkCluster(attempt, survivor, func(p kafkago.Partition) bool { return p.Leader.ID > 0 && p.Leader.ID != i+1 })
		if cancel(); err == nil {
			break
		}
		if sleep(waiting, probeTimeout/10) != nil {
			return fmt.Errorf("the other nodes did not take over: %w", err)
		}
	}
	if err := launchClusterNode(ctx, n, i+1); err != nil {
		return err
	}
	return n.awaitReady(ctx)
}

// checkCluster succeeds if the node at addr finds every partition to be ready.
func checkCluster(ctx context.Context, addr string, ready func(kafkago.Partition) bool) error {
	transport := &kafkago.Transport{}
	defer transport.CloseIdleConnections()
	cluster, err := (&kafkago.Client{Addr: kafkago.TCP(addr), Transport: transport}).Metadata(ctx, &kafkago.MetadataRequest{})
	if err != nil {
		return err
	}
	for _, topic := range cluster.Topics {
		for _, p := range topic.Partitions {
			if !ready(p) {
				return fmt.Errorf("partition %d of %s has leader %d and %d replicas in sync", p.ID, topic.Name, p.Leader.ID, len(p.Isr))
			}
		}
	}
	return nil
}
