package main

import "os"

func Example() {
	check(os.Unsetenv("JMS_URL"))
	main()
	// Output:
	// express
	// standard
}
