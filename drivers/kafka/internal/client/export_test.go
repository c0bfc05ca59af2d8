package client

const OwnFetchLimit = ownFetchLimit
