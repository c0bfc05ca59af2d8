package main

import (
	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/jms"
)

func newUnsubscribeCommand() *cobra.Command {
	var clientID string
	cmd := &cobra.Command{
		Use:               "unsubscribe URL NAME",
		Short:             "Delete a durable subscription and its backlog",
		Example:           `  jmsctl unsubscribe rabbitmq://localhost audit --client-id office`,
		Args:              wantArgs(2, 2),
		ValidArgsFunction: completeTarget(),
		RunE: func(cmd *cobra.Command, args []string) error {
			b, err := resolveBroker(args[0])
			if err != nil {
				return err
			}
			return withSession(cmd, b, jms.AutoAck, func(session *jms.Session) error {
				return session.Unsubscribe(cmd.Context(), args[1])
			}, withClientID(clientID)...)
		},
	}
	cmd.Flags().StringVar(&clientID, "client-id", "", "the client `ID` that the subscription was made with")
	return cmd
}
