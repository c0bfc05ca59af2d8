package jms

import (
	"context"
	"fmt"
)

// Ack acknowledges several messages of an [IndividualAck] session for the cost of
// one [Message.Ack]. The session's consumers can go on receiving meanwhile.
//
// Nil means that the broker has applied them all. After [ErrInDoubt] any may come
// again, whatever else the error matches. [ErrConnectionLost] alone means that some
// come again, and the others are acknowledged. Any other error acknowledges none:
// each must have been received by this session, and not yet acknowledged, retried,
// rejected or recovered.
func (s *Session) Ack(ctx context.Context, messages ...*Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	list, err := s.inHand(messages)
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		err = s.acknowledge(ctx, list)
	}
	if err == nil && len(list) < len(messages) {
		err = errTakenBack
	}
	return failed("acknowledge", err)
}

// inHand returns the deliveries of those messages that are not lost. It needs s.mu.
func (s *Session) inHand(messages []*Message) ([]*held, error) {
	if s.closed {
		return nil, fmt.Errorf("the session is %w", ErrClosed)
	}
	if err := s.checkIndividual(); err != nil {
		return nil, err
	}
	s.liveLine()
	list, seen := make([]*held, 0, len(messages)), make(map[*held]bool, len(messages))
	for _, m := range messages {
		switch {
		case m == nil || m.held == nil || m.held.feed.reader.session != s:
			return nil, fmt.Errorf("%w: a message was not received by this session", ErrIllegalState)
		case seen[m.held]:
			return nil, fmt.Errorf("%w: a message is given twice", ErrIllegalState)
		case m.held.state == lost:
			continue
		}
		if err := m.checkInHand(); err != nil {
			return nil, err
		}
		list, seen[m.held] = append(list, m.held), true
	}
	sortByDelivery(list)
	return list, nil
}
